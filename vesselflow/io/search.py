"""Finding the images among the files, folders and globs that a user names."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from vesselflow.errors import InputError
from vesselflow.io.atomic import PARTIAL
from vesselflow.io.formats import PICTURE_FORMATS, format_of, own_kind, split_name
from vesselflow.io.header import blaming
from vesselflow.io.source import Source, folded, with_unique_names
from vesselflow.io.stack import natural_key
from vesselflow.io.textheader import data_files

Spec = str | os.PathLike
Specs = Spec | Iterable[Spec]

_MASK = "_mask"


def as_list(specs: Specs | None) -> list[str]:
    if specs is None or isinstance(specs, str | os.PathLike | int):  # a command line parser turns 2024 into a number
        specs = [] if specs is None else [specs]
    return [os.path.expanduser(str(spec)) for spec in specs if spec is not None and spec != ""]  # noqa: PTH111


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The files in and below a folder. Hidden folders hold other programs' copies and thumbnails."""
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    with blaming(folder):
        entries = sorted(folder.iterdir(), key=natural_key)
    for entry in entries:
        if not entry.is_dir():
            if entry.is_file() or not entry.exists():  # a dead link should fail in the open; a pipe would hang
                yield entry
        elif not entry.name.startswith("."):
            yield from _walk(entry, seen)


def matching_files(spec: str, within: Iterable[Path] = ()) -> list[Path]:
    """The files that a file, folder or glob stands for. A glob without a folder also applies in those of `within`."""
    path = Path(spec)
    if os.path.lexists(path):
        matches = [path]
    else:
        # Folders that exist are taken literally, so that "scans [old]/*.png" works.
        base = next((parent for parent in path.parents if os.path.lexists(parent)), Path(path.anchor))
        pattern = str(path.relative_to(base))
        roots = dict.fromkeys([base, *within]) if len(path.parts) == 1 and glob.has_magic(spec) else [base]
        found = (root / name for root in roots for name in glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        matches = sorted(found, key=natural_key)
    seen: set[Path] = set()
    files = (file for match in matches for file in (_walk(match, seen) if match.is_dir() else [match]))
    return [file for file in files if not file.name.startswith(PARTIAL)]


def identity(path: Path) -> Path:
    """The same for every spelling of a path. Links stay apart: a cohort may be a folder of links to one file."""
    return path.parent.resolve() / path.name


def image_files(spec: str, within: Iterable[Path] = ()) -> list[Path]:
    """As `matching_files`, less those that are no images. A file named outright is always tried."""
    files = matching_files(spec, within)
    if not files and not os.path.lexists(spec):
        problem = "matches nothing" if glob.has_magic(spec) else "does not exist"
        raise InputError(f"{spec}: {problem}; check the path")
    return files if files == [Path(spec)] else [file for file in files if format_of(file)]


def _is_slice(path: Path, format: str | None) -> bool:
    if format != "tiff":
        return format in (*PICTURE_FORMATS, "picture")
    from vesselflow.io.tiff import open_tiff

    try:
        with blaming(path):
            return len(open_tiff(path).geometry.shape) == 2
    except InputError:
        return True  # its stack should fail, not come out a slice short


def _folder_sources(folder: Path, files: list[Path], stack: bool) -> Iterator[Source]:
    name = Path(os.path.normpath(folder.absolute())).name or "volume"
    formats = {file: format_of(file) for file in files}
    slices = [file.absolute() for file in files if stack and _is_slice(file, formats[file])]
    if len(slices) > 1:
        yield Source(tuple(sorted(slices, key=natural_key)), name, str(folder), "stack")
    stacked = set(slices if len(slices) > 1 else ())
    yield from (Source.of_file(file) for file in files if formats[file] != "dicom" and file.absolute() not in stacked)
    if dicoms := [file.absolute() for file in files if formats[file] == "dicom"]:
        from vesselflow.io.dicom import group_series

        groups = group_series(dicoms)
        series = [(paths, number) for paths, number in groups if len(paths) > 1]
        numbered = len({number for _, number in series if number}) == len(series)
        for index, (paths, number) in enumerate(series, start=1):
            tag = f"series{number if numbered else index}"
            names = (f"{name}_{tag}", f"{folder} ({tag})") if len(series) > 1 else (name, str(folder))
            yield Source(tuple(paths), *names, "dicom")
        yield from (Source.of_file(folder / paths[0].name) for paths, _ in groups if len(paths) == 1)


def as_sources(files: Iterable[Path], stack: bool) -> list[Source]:
    """Groups files into inputs, folder by folder. Their names are not yet unique."""
    unique: dict[Path, Path] = {}
    for file in files:
        unique.setdefault(identity(file), file)
    voxel_files = {identity(data) for file in unique for data in data_files(file)}
    folders = defaultdict(list)
    for key, file in unique.items():
        if key not in voxel_files:
            folders[key.parent].append(file)
    return [source for group in folders.values() for source in _folder_sources(group[0].parent, group, stack)]


def _found(sources: list[Source], specs: Sequence[str], what: str) -> list[Source]:
    if not sources:
        raise InputError(
            f"{', '.join(specs) or 'the list of inputs'}: no {what} found, apart from any labels, regions and earlier "
            "outputs; give PNG, JPEG, TIFF, BMP, GIF, PPM, NIfTI, MetaImage, nrrd or DICOM files"
        )
    return with_unique_names(sources)


def find_sources(inputs: Specs, *, stack: bool = False, exclude: Specs | None = ()) -> list[Source]:
    """The images that files, globs and folders hold, less our own outputs and the files that `exclude` names."""
    specs = as_list(inputs)
    files = [file for spec in specs for file in image_files(spec)]
    folders = {file.parent for file in files}
    excluded = {identity(file) for spec in as_list(exclude) for file in matching_files(spec, folders)}
    outputs = {file for file in files if own_kind(file)}
    # An output of ours that is named outright is an input, unless its image is there too, as after a shell's `*`.
    others = {folded(split_name(file)[0]) for file in files if file not in outputs}
    for file in outputs & set(map(Path, specs)):
        if others.isdisjoint(folded(split_name(file)[0]).rsplit("_", count)[0] for count in (1, 2, 3)):
            outputs.remove(file)
    kept = (file for file in files if file not in outputs and not (excluded and identity(file) in excluded))
    return _found(as_sources(kept, stack), specs, "images")


def find_masks(inputs: Specs, stack: bool = False) -> list[Source]:
    """As `find_sources` for masks, ours included. A folder with `NAME_mask.*` files gives only those, as NAME."""
    specs = as_list(inputs)
    files = []
    for spec in specs:
        found = [file for file in image_files(spec) if own_kind(file) in (None, "mask")]
        masks = [file for file in found if split_name(file)[0].lower().endswith(_MASK)]
        files += masks if masks and Path(spec).is_dir() else found
    sources = [
        replace(source, name=source.name[: -len(_MASK)]) if source.name[1:].lower().endswith(_MASK) else source
        for source in as_sources(files, stack)
    ]
    return _found(sources, specs, "masks")
