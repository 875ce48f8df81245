"""Which weights serve which input."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from vesselflow.devices import choose_device
from vesselflow.errors import InputError
from vesselflow.networks import SHIPPED, FlowUNet, load_network
from vesselflow.options import as_path, optional


@lru_cache(maxsize=8)
def _load(path: Path, version: tuple[int, ...], device: torch.device) -> FlowUNet:
    with torch.inference_mode(False):  # kept for later calls, whatever mode they are in
        return load_network(path).to(device)


class Networks:
    """The network for 2D or 3D: from `weights`, else the bundle's own. A file is loaded again only when it changes."""

    def __init__(self, bundle_root: Any, weights: Any = None, device: Any = None) -> None:
        self.device, self.given = choose_device(device), optional(weights) is not None
        if not self.given:
            models = as_path(bundle_root) / "models"
            # A bundle of one dimension calls its weights model.pt, whichever that is.
            self.paths = {d: models / (name if (models / name).exists() else SHIPPED[2]) for d, name in SHIPPED.items()}
        else:
            path = as_path(weights).absolute()
            self.paths = dict.fromkeys(SHIPPED, path / SHIPPED[2] if path.is_dir() else path)
            self._at(self.paths[2])

    def _at(self, path: Path) -> FlowUNet:
        status = path.stat() if path.exists() else None
        return _load(path, (status.st_ino, status.st_size, status.st_mtime_ns) if status else (), self.device)

    def __getitem__(self, spatial_dims: int) -> FlowUNet:
        network = self._at(path := self.paths[spatial_dims])
        if network.spatial_dims != spatial_dims:
            otherwise = "leave --weights out" if self.given else f"use the {spatial_dims}D bundle"
            raise InputError(
                f"the image is {spatial_dims}D but the weights {path} are {network.spatial_dims}D; "
                f"give {spatial_dims}D weights, or {otherwise}"
            )
        return network

    def digests(self) -> dict[str, str]:
        """The SHA-256 of each weights file."""
        paths = [path for path in self.paths.values() if path.is_file()]
        return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
