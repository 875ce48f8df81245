"""Pairing images with their labels or regions by name, never by sort order."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from vesselflow.errors import InputError
from vesselflow.io.formats import own_kind
from vesselflow.io.search import Specs, as_list, as_sources, identity, image_files
from vesselflow.io.source import Source, folded, with_unique_names

Words = tuple[str, ...]


def _words(name: str) -> Words:
    return tuple(re.findall(r"[^\W\d_]+|\d+", folded(name)))


def _runs(words: Words, length: int) -> Iterator[tuple[int, Words]]:
    return ((start, words[start : start + length]) for start in range(len(words) - length + 1))


def _numbers_clash(ours: Words, theirs: Words, run: Words) -> bool:
    """Whether every occurrence of the shared run stands beside different numbers, as "im" in im0001 and im0002."""

    def neighbours(words: Words) -> list[tuple[str, str]]:
        padded = ("", *words, "")
        return [(padded[at], padded[at + len(run) + 1]) for at, other in _runs(words, len(run)) if other == run]

    return not any(word.isdigit() for word in run) and all(
        any(a.isdigit() and b.isdigit() and int(a) != int(b) for a, b in zip(one, other))
        for one in neighbours(ours)
        for other in neighbours(theirs)
    )


def _candidates(sources: Sequence[Source], specs: list[str], stack: bool) -> list[Source]:
    """The files that `specs` name. The images themselves, and then our own masks, count only if there is no other."""
    folders = {path.parent for source in sources for path in source.paths}
    files = [file for spec in specs for file in image_files(spec, folders)]
    kinds = {file: own_kind(file) for file in files}
    images = {identity(path) for source in sources for path in source.paths}
    masks = [file for file in files if kinds[file] in (None, "mask")]
    others = [file for file in masks if identity(file) not in images] or masks
    return with_unique_names(as_sources([file for file in others if not kinds[file]] or others, stack))


def _partner(source: Source, index: dict[Words, list[Source]], where: str) -> Source:
    words = _words(source.name)
    for length in range(len(words), 0, -1):
        hits = {hit.name: (hit, run) for _, run in _runs(words, length) for hit in index.get(run, ())}
        fitting = [hit for hit, run in hits.values() if not _numbers_clash(words, _words(hit.name), run)]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            more = f" and {len(fitting) - 2} more" if len(fitting) > 2 else ""
            raise InputError(
                f"{source.label}: a tie, since {fitting[0].label}, {fitting[1].label}{more} match its name equally "
                "well; add its own partner if that is missing, or narrow the choice with a glob"
            )
        if hits:
            break
    raise InputError(f"{source.label}: no partner in {where} shares its name; add one, or rename them to match")


def pair(sources: Sequence[Source], spec: Specs, *, stack: bool = False) -> dict[str, Source]:
    """For each source's name, the file in `spec` that shares the longest unbroken sequence of letter and digit runs."""
    specs = as_list(spec)
    where = ", ".join(specs)
    candidates = _candidates(sources, specs, stack)
    if len(sources) == len(candidates) == len(specs) == 1:
        named_outright = Path(where).is_file() or (Path(where).is_dir() and candidates[0].kind != "file")
        if named_outright:
            return {sources[0].name: candidates[0]}
    index = defaultdict(list)
    for candidate in candidates:
        words = _words(candidate.name)
        for run in {run for length in range(1, len(words) + 1) for _, run in _runs(words, length)}:
            index[run].append(candidate)
    pairs: dict[str, Source] = {}
    claims: dict[str, Source] = {}
    for source in sources:
        partner = pairs[source.name] = _partner(source, index, where)
        if (rival := claims.setdefault(partner.name, source)) is not source:
            raise InputError(
                f"{partner.label}: is claimed twice, by {rival.label} and by {source.label}; give each its own partner"
            )
    return pairs
