"""The rules of MONAI's model zoo that can be checked on a bundle's files, with no network and nothing run."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

MAX_BYTES = 25_000_000
FILES = (
    "LICENSE",
    "configs/metadata.json",
    "configs/inference.json",
    "configs/train.json",
    "models/model.pt",
    "docs/README.md",
    "docs/data_license.txt",
)
VERSIONS = ("version", "monai_version", "pytorch_version", "numpy_version")
FIELDS = (
    *VERSIONS,
    "required_packages_version",
    "changelog",
    "schema",
    "name",
    "task",
    "description",
    "authors",
    "copyright",
    "network_data_format",
)
TENSOR_FIELDS = ("type", "format", "num_channels", "spatial_shape", "dtype", "value_range")
SHARED_IDS = ("bundle_root", "device", "dataset_dir", "output_dir", "network_def", "run")
IDS = {
    "inference.json": ("dataset", "evaluator", "inferer", "preprocessing", "postprocessing"),
    "train.json": ("train#trainer#max_epochs", "train#dataset#data", "train#inferer", "train#handlers"),
}
CARD_HEADINGS = ("Authors", "Tags", "Model description", "Data", "Performance", "System configuration")
PERSONAL_PATH = re.compile(r'"(/\w|~|[A-Za-z]:\\)[^"]*"')


def _metadata(metadata: dict[str, Any]) -> Iterator[str]:
    if missing := [field for field in FIELDS if field not in metadata]:
        yield f"metadata.json lacks {', '.join(missing)}"
        return
    # The zoo installs each of these with ==.
    for name, version in ({name: metadata[name] for name in VERSIONS} | metadata["required_packages_version"]).items():
        if not re.fullmatch(r"\d+(\.\d+)+((rc|\.post)\d+)?", str(version)):
            yield f"{name} is {version}, which is no exact version"
    if metadata["version"] not in metadata["changelog"]:
        yield f"the changelog lacks version {metadata['version']}"
    for side in ("inputs", "outputs"):
        if not (tensors := metadata["network_data_format"].get(side, {})):
            yield f"network_data_format lacks {side}"
        for name, tensor in tensors.items():
            yield from (f"the tensor {name} lacks {field}" for field in TENSOR_FIELDS if field not in tensor)


def _config(path: Path) -> Iterator[str]:
    text, absent = path.read_text(encoding="utf-8"), object()
    yield from (f"{path.name} names the path {match[0]}" for match in PERSONAL_PATH.finditer(text))
    if path.name in IDS:
        config = ConfigParser(json.loads(text), excludes="monai")
        for name in (*SHARED_IDS, *IDS[path.name]):
            if config.get(name, absent) is absent:
                yield f"{path.name} lacks the id {name}"


def violations(bundle: Path) -> list[str]:
    """A line for each rule that the bundle breaks."""
    if missing := [f"{name} is missing" for name in FILES if not (bundle / name).is_file()]:
        return missing
    found = [f"{path.name} is above 25 MB" for path in bundle.rglob("*") if path.stat().st_size > MAX_BYTES]
    found += _metadata(json.loads((bundle / "configs/metadata.json").read_bytes()))
    for path in sorted(bundle.glob("configs/*.json")):
        found += _config(path)
    headings = re.findall(r"^#+ (.+)", (bundle / "docs/README.md").read_text(encoding="utf-8"), re.MULTILINE)
    return found + [f"the model card lacks {heading}" for heading in CARD_HEADINGS if heading not in headings]
