"""Telling which format a file is in, and whether we wrote it."""

import gzip
import re
import zlib
from pathlib import Path
from typing import BinaryIO, cast

_PICTURES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".ppm", ".pgm", ".pbm", ".pnm")
_TIFFS = (".ome.tif", ".ome.tiff", ".tif", ".tiff", ".btf", ".lsm")
# Images that we cannot read. They are inputs all the same, so that they fail in the open and do not vanish.
_FOREIGN = (".czi", ".lif", ".nd2", ".oib", ".oir", ".vsi", ".ims", ".svs", ".ndpi", ".heic", ".avif", ".jp2")
_FOREIGN_SCANS = (".hdr", ".mgz", ".mgh", ".mnc")
_FORMATS = {
    **{suffix + zipped: "picture" for suffix in _PICTURES for zipped in ("", ".gz")},
    **{suffix + zipped: "tiff" for suffix in _TIFFS for zipped in ("", ".gz")},
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    **dict.fromkeys((".mha", ".mhd"), "meta"),
    **dict.fromkeys((".nrrd", ".nhdr"), "nrrd"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys(_FOREIGN + _FOREIGN_SCANS, "foreign"),
}
_SUFFIX = re.compile(f"(?<=.)({'|'.join(map(re.escape, _FORMATS))})$", re.IGNORECASE)
_SIGNATURES = {
    "dicom": rb".{128}DICM",
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "webp": rb"RIFF....WEBP",
    "ppm": rb"P[1-6f]\s+[\d#]",
    "tiff": rb"II[*+]\0|MM\0[*+]",
}
_BARE_DICOM = rb"[\x02\x08]\0[\0\x01\x05\x08\x16]\0(UL|CS|UI|.\0\0\0)"  # old scanners leave out the preamble
_APPLE_DOUBLE = b"\0\x05\x16\x07"  # the "._NAME" files that macOS leaves on other systems' disks

PICTURE_FORMATS = ("png", "jpeg", "gif", "bmp", "webp", "ppm")


def split_name(path: Path) -> tuple[str, str]:
    """The stem and the image suffix, in lower case: ("Scan 1", ".nii.gz"). Other suffixes stay in the stem."""
    match = _SUFFIX.search(path.name)
    return (path.name[: match.start()], match.group().lower()) if match else (path.name, "")


def open_bytes(path: Path) -> BinaryIO:
    """Opens a file for reading, through gzip if it is gzipped."""
    with path.open("rb") as stream:
        zipped = stream.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if zipped else path.open("rb")


def head(path: Path, size: int = 8192) -> bytes:
    """The first bytes of a file; none if it cannot be read, which is reported when it is decoded."""
    try:
        with open_bytes(path) as stream:
            return stream.read(size)
    except (OSError, EOFError, zlib.error):
        return b""


def format_of(path: Path) -> str | None:
    """The format, or None for a file that is no image. Content decides among pictures, whose names often lie."""
    named = _FORMATS.get(split_name(path)[1])
    start = head(path, 132)
    if start.startswith(_APPLE_DOUBLE):
        return None
    if named in ("nifti", "meta", "nrrd", "foreign"):
        return named
    found = next((name for name, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)
    if named or found == "dicom":
        return found or named
    if path.suffix.lower() != ".raw" and re.match(_BARE_DICOM, start, re.DOTALL):
        return "dicom"
    return None if path.suffix else found


def stamp(kind: str) -> str:
    """The software tag that goes into the header of each output."""
    return f"vesselflow output: {kind};"


def own_kind(path: Path) -> str | None:
    """Which kind of output of ours this file is, if any. One renamed to something else is the user's."""
    match = re.search(stamp(r"(\w+)").encode(), head(path))
    kind = match.group(1).decode() if match else None
    return kind if kind == "picture" or split_name(path)[0].endswith(f"_{kind}") else None
