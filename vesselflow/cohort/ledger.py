"""What an output folder holds: a small record for each NAME, so that ranks and reruns never write the same file."""

import json
import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vesselflow.errors import InputError
from vesselflow.io import atomic_path
from vesselflow.io.atomic import PARTIAL

logger = logging.getLogger(__name__)

LEDGER = ".vesselflow"  # hidden, so that a search for images or masks passes it over


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(content, indent=indent, default=str))


@dataclass
class Entry:
    """What one job, segmenting or measuring, made of an input."""

    row: dict[str, Any]
    key: str = ""  # of the input, weights, settings and version; empty unless it succeeded
    outputs: list[str] = field(default_factory=list)
    files: dict[str, list[int] | None] = field(default_factory=dict)  # each one's size and time, as written


@dataclass
class Record:
    """The input that a NAME belongs to."""

    owner: str
    path: str
    fingerprint: str
    entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def files(self) -> set[str]:
        return {name for entry in self.entries.values() for name in entry.files}


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder, self.stale = folder, folder / LEDGER / "stale"
        self.records: dict[str, Record] = {}
        for path in sorted((folder / LEDGER).glob("*.json")):
            try:
                if not path.name.startswith(PARTIAL):
                    stored = json.loads(path.read_text())
                    entries = {job: Entry(**entry) for job, entry in stored.pop("entries").items()}
                    self.records[stored.pop("name")] = Record(**stored["input"], entries=entries)
            except (ValueError, TypeError, KeyError):
                logger.warning("%s is damaged, so its case counts as not done", path)

    def save(self, name: str) -> None:
        stored = asdict(self.records[name])
        content = {"name": name, "entries": stored.pop("entries"), "input": stored}
        write_json(self.folder / LEDGER / f"{name}.json", content)

    def state(self, file: str) -> list[int] | None:
        status = (self.folder / file).stat() if (self.folder / file).exists() else None
        return [status.st_size, status.st_mtime_ns] if status else None

    def intact(self, entry: Entry) -> bool:
        return all(self.state(file) == state for file, state in entry.files.items())

    def set_aside(self, files: Iterable[str]) -> dict[str, Path]:
        """Moves files to where they cannot pass for results, and says where each went."""
        moved = {}
        for file in files:
            if state := self.state(file):
                moved[file] = self.stale / str(state[1]) / file
                try:
                    moved[file].parent.mkdir(parents=True, exist_ok=True)
                    (self.folder / file).replace(moved[file])
                except OSError as error:
                    raise InputError(f"{self.folder / file}: cannot be replaced ({error.strerror}); close it") from None
        return moved
