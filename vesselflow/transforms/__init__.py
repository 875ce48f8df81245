"""The steps of inference as MONAI dictionary transforms.

`image` and `pred` are tensors in MONAI's order, (C, x, y[, z]), because hosts make and read them. Everything else in
the dictionary is in this package's order, (y, x) or (z, y, x), and is no tensor, since MONAI Deploy would pass one to
the inferer:

    region        a file or array to keep to, if any      geometry   the input's grid
    choices       what was chosen, for summary.csv        preview    the image under the overlay
    preparation   the way back from the working grid      name       the NAME of the outputs
    mask, vesselness, ..., overlay, measurements          files      what was written
"""

from vesselflow.transforms.loading import LoadImageScand
from vesselflow.transforms.preparing import Prepared
from vesselflow.transforms.results import FitForLabeld, Measured, Overlayd, SaveImageOutputsd
from vesselflow.transforms.thresholding import ChooseThresholdd, Prediction, RestoreGridd

__all__ = [
    "ChooseThresholdd",
    "FitForLabeld",
    "LoadImageScand",
    "Measured",
    "Overlayd",
    "Prediction",
    "Prepared",
    "RestoreGridd",
    "SaveImageOutputsd",
]
