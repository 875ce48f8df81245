"""Giving each input a NAME that overwrites nothing in the output folder."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from vesselflow.cohort.ledger import Ledger, Record
from vesselflow.errors import InputError
from vesselflow.io import Source, output_path, read_geometry
from vesselflow.io.formats import own_kind, split_name
from vesselflow.io.search import identity
from vesselflow.io.source import folded


def owner(source: Source) -> str:
    """The same for an input from run to run, also when a series gains or loses a slice."""
    path = identity(source.paths[0])
    if source.kind == "file":
        return str(path)
    series = re.search(r" \(series[^ ]+\)$", source.label)  # one of several in its folder
    return f"{path.parent}{series.group() if series else ''} ({source.kind})"


def _alternatives(source: Source, rival: Record | None) -> Iterator[str]:
    path = identity(source.paths[0])
    suffix = split_name(path)[1]
    if suffix and (rival is None or split_name(Path(rival.path))[1] != suffix):
        yield source.name + suffix.replace(".", "_")
    folder = path.parent.name if source.kind == "file" else path.parent.parent.name
    yield f"{folder}_{source.name}"
    yield from (f"{source.name}_{number}" for number in itertools.count(2))


class _Folder:
    """Which names an output folder's records and files leave open."""

    def __init__(self, ledger: Ledger, kinds: Collection[str], protected: Collection[Path]) -> None:
        self.ledger, self.kinds, self.protected = ledger, kinds, protected
        self.records = {folded(name): record for name, record in ledger.records.items()}
        self.files = defaultdict(list)
        for path in ledger.folder.iterdir() if ledger.folder.is_dir() else ():
            self.files[folded(split_name(path)[0])].append(path)

    def _overwrites(self, source: Source, name: str, record: Record | None) -> bool:
        """Whether an output would replace an input, or a file that we did not write."""
        for kind in self.kinds:
            for path in self.files.get(folded(f"{name}_{kind}"), ()):
                if identity(path) not in self.protected and ((record and path.name in record.files) or own_kind(path)):
                    continue
                try:
                    output = output_path(path.parent, name, kind, read_geometry(source))
                except InputError:
                    return False  # it will fail before it writes
                if folded(output.name) == folded(path.name):
                    return True
        return False

    def _belongs_to(self, source: Source, record: Record) -> bool:
        path = identity(source.paths[0])
        if record.owner == owner(source) or (path.name in record.files and path.parent == self.ledger.folder.resolve()):
            return True
        return not Path(record.path).exists() and (not record.files or record.fingerprint == source.fingerprint())

    def is_open(self, source: Source, name: str) -> bool:
        record = self.records.get(folded(name))
        return (record is None or self._belongs_to(source, record)) and not self._overwrites(source, name, record)


def assign_names(
    sources: Sequence[Source], ledger: Ledger, kinds: Collection[str], protected: Collection[Path]
) -> list[str]:
    """Each input keeps the name that it had in this folder, or else its own, or else gets its extension or folder too.

    `kinds` are the outputs that will be written; `protected` are files of which none may be replaced.
    """
    folder, earlier = _Folder(ledger, kinds, protected), defaultdict(list)
    for name, record in ledger.records.items():
        earlier[record.owner].append(name)
        if not Path(record.path).exists():  # it may have been moved
            earlier[record.fingerprint].append(name)
    names: dict[int, str] = {}
    taken: set[str] = set()

    def former(source: Source) -> list[str]:
        return earlier.get(owner(source)) or earlier.get(source.fingerprint() if earlier else "", [])

    def others(source: Source) -> Iterator[str]:
        return _alternatives(source, folder.records.get(folded(source.name)))

    for candidates in (former, lambda source: [source.name], others):
        for index, source in enumerate(sources):
            if index not in names:
                free = (name for name in candidates(source) if folded(name) not in taken)
                if chosen := next((name for name in free if folder.is_open(source, name)), None):
                    names[index] = chosen
                    taken.add(folded(chosen))
    return [names[index] for index in range(len(sources))]
