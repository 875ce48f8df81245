"""One input, and the NAME that its outputs get."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vesselflow.io.formats import split_name
from vesselflow.io.textheader import data_files


@dataclass(frozen=True)
class Source:
    """A file, a DICOM series or a stack of slices. `name` starts its outputs' names; `label` shows it to users."""

    paths: tuple[Path, ...]
    name: str
    label: str
    kind: Literal["file", "dicom", "stack"] = "file"

    @classmethod
    def of_file(cls, path: Path) -> "Source":
        return cls((path.absolute(),), split_name(path)[0], str(path))

    @property
    def files(self) -> list[Path]:
        """Every file that is read: `paths`, and the data files that a detached header names."""
        return [file for path in self.paths for file in (path, *data_files(path))]

    def fingerprint(self) -> str:
        """Changes when any of the files does, judging by names, sizes and times of modification."""
        digest = hashlib.sha256()
        for file in self.files:
            status = file.stat() if file.exists() else None
            digest.update(ascii((file.name, status and (status.st_size, status.st_mtime_ns))).encode())
        return digest.hexdigest()[:16]


def folded(name: str) -> str:
    """A name as file systems that ignore case and the encoding of accents compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def _folders(source: Source) -> tuple[str, ...]:
    """The folders above an input. One made of several files already bears its own folder's name."""
    return Path(os.path.normpath(source.paths[0])).parts[1 : -1 if len(source.paths) == 1 else -2]


def _with_folder(group: list[Source]) -> list[str]:
    """Each name with the nearest folders that tell the group's folders apart."""
    chains = [_folders(source)[::-1] for source in group]
    kept: list[tuple[str, ...]] = [()] * len(group)
    for level in range(max(map(len, chains))):
        longer = [chain[level : level + 1] + own for chain, own in zip(chains, kept)]
        if len(set(longer)) > len(set(kept)):
            kept = longer
    return ["_".join([*folders, source.name]) for folders, source in zip(kept, group)]


def _with_extension(group: list[Source]) -> list[str]:
    suffixes = [split_name(source.paths[0])[1] for source in group]
    if len(set(suffixes)) == 1:
        return [source.name for source in group]
    return [source.name + re.sub(r"\W", "_", suffix) for source, suffix in zip(group, suffixes)]


def _renamed(sources: list[Source], rename: Callable[[list[Source]], list[str]]) -> list[Source]:
    groups = defaultdict(list)
    for index, source in enumerate(sources):
        groups[folded(source.name)].append(index)
    sources = list(sources)
    for indices in groups.values():
        if len(indices) > 1:
            for index, name in zip(indices, rename([sources[index] for index in indices])):
                sources[index] = replace(sources[index], name=name)
    return sources


def with_unique_names(sources: Sequence[Source]) -> list[Source]:
    """Inputs that would share a name keep their folder, then their extension, and as a last resort get a number."""
    named = _renamed(_renamed(list(sources), _with_folder), _with_extension)
    while len({folded(source.name) for source in named}) < len(named):
        named = _renamed(named, lambda group: [f"{source.name}_{n}" for n, source in enumerate(group, start=1)])
    return named
