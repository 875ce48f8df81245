"""The few facts in a MetaImage or nrrd header that SimpleITK does not pass on: its data files and its unit."""

import re
from pathlib import Path

from vesselflow.io.formats import head, split_name
from vesselflow.io.geometry import PIXELS, unit_named

UNIT_KEY = "vesselflow_unit"  # ITK writes a spacing even where there is none, and never a unit
_LONGEST_HEADER = 1 << 20
_SPACING_KEYS = {"elementspacing", "elementsize", "spacedirections", "spacings"}
_DATA_KEYS = ("elementdatafile", "datafile")


def _fields(path: Path) -> tuple[dict[str, str], list[str]]:
    """The fields, keyed in lower case without spaces, and the lines that follow the one that names the data."""
    lines = head(path, _LONGEST_HEADER).decode("utf-8-sig", "surrogateescape").splitlines()
    fields: dict[str, str] = {}
    rest: list[str] = []
    for number, line in enumerate(lines):
        if not line.strip() and lines[0].startswith("NRRD"):
            break
        if match := re.match(r"\s*([\w ]+?)\s*(?::=|[:=])(.*)", line):
            key = match[1].replace(" ", "").lower()
            fields[key] = match[2].strip()
            rest = lines[number + 1 :] if key in _DATA_KEYS else rest
            if key == "elementdatafile":
                break
    return fields, rest


def stated_unit(path: Path) -> str:
    """The unit of the header's spacing: millimetres by convention, and pixels if it gives no spacing."""
    fields, _ = _fields(path)
    text = " ".join(fields.get(key, "") for key in (UNIT_KEY, "spaceunits", "units", "distanceunits"))
    named = next(filter(None, map(unit_named, re.findall(r"\w+", text))), None)
    return (named or "mm") if _SPACING_KEYS & fields.keys() else PIXELS


def data_files(path: Path) -> list[Path]:
    """The files that hold a detached header's voxels, whether they exist or not."""
    if split_name(path)[1] not in (".mhd", ".nhdr"):
        return []
    fields, rest = _fields(path)
    value = next((fields[key] for key in _DATA_KEYS if key in fields), "LOCAL")
    if value.upper() == "LOCAL":
        return []
    if value.split()[:1] == ["LIST"]:
        return [path.parent / line.strip() for line in rest if line.strip()]
    if numbered := re.match(r"(.*)%\d*d(\S*)", value):
        pattern = re.compile(rf"{re.escape(Path(numbered[1] + '0').name[:-1])} *\d+{re.escape(numbered[2])}")
        return sorted(
            file for file in (path.parent / f"{numbered[1]}0").parent.glob("*") if pattern.fullmatch(file.name)
        )
    return [path.parent / value]
