"""Reading an input for MONAI."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import LoadImaged
from monai.utils import ImageMetaKey, MetaKeys, SpaceKeys

from vesselflow.inputs import read_partner, read_scan
from vesselflow.io import Geometry, Scan
from vesselflow.options import as_spacing, optional
from vesselflow.transforms.axes import reverse_axes


class LoadImageScand(LoadImaged):
    """Reads any format through `vesselflow.io`, which never falls back on another reader as MONAI's loader does.

    The item may be a path, a `Source`, or a `Scan` that is taken as it is. A `region` beside it is read too.

    Args:
        channel: of a file with several; an index, or red, green or blue.
        spacing: X Y [Z], in `unit`, in place of the file's.
    """

    def __init__(self, keys: str = "image", channel: Any = None, spacing: Any = None, unit: str | None = None) -> None:
        super().__init__(keys)
        self.channel, self.spacing, self.unit = optional(channel), as_spacing(spacing), optional(unit)
        Geometry.unplaced((1, 1)).with_spacing(1.0, self.unit)  # an unknown unit fails now, not once for each input

    def __call__(self, data: Mapping[Hashable, Any], reader: Any = None) -> dict[Hashable, Any]:
        d, (key,) = dict(data), self.keys
        scan = d[key]
        if not isinstance(scan, Scan):
            scan = read_scan(scan, channel=self.channel, spacing=self.spacing, unit=self.unit)
        geometry = scan.geometry
        meta = {
            MetaKeys.AFFINE: torch.tensor(geometry.affine),
            MetaKeys.ORIGINAL_AFFINE: geometry.affine.copy(),
            MetaKeys.SPATIAL_SHAPE: np.array(geometry.shape[::-1]),
            MetaKeys.ORIGINAL_CHANNEL_DIM: 0,
            MetaKeys.SPACE: SpaceKeys.RAS,
            ImageMetaKey.FILENAME_OR_OBJ: "" if scan is d[key] else getattr(d[key], "label", str(d[key])),
        }
        d[key] = MetaTensor(reverse_axes(torch.from_numpy(scan.array)), meta=meta)
        if not self._loader.image_only:
            d[f"{key}_{self.meta_key_postfix[0]}"] = meta
        if d.get("region") is not None:
            d["region"] = read_partner(d["region"], geometry)
        return d | {"geometry": geometry, "choices": {} if self.channel is None else {"channel": str(self.channel)}}
