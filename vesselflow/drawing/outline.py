"""Where a person would draw a tube's outline, which is what the mask is taught.

People trace a faint vessel in a picture with a thin line, follow a clear one out to where it sinks into the
background, and go around the outermost grains of a grainy one. In a volume they include most of a faint vessel's blur.
"""

import math

import torch
from torch import Tensor

from vesselflow.drawing.style import Style
from vesselflow.drawing.tubes import THINNEST_MARK

FAINT, CLEAR = 1.5, 8.0  # contrasts, in units of the prepared image
# Pixels outside the wall:
MARGIN = {2: (-0.6, 0.45), 3: (0.7, 0.15)}  # for a faint and for a clear vessel
GRAINY = 1.2


def outline_margin(contrast: Tensor, radius: Tensor, style: Style) -> Tensor:
    """Pixels by which the outline lies outside the wall, from maps of the nearest tube's contrast and radius."""
    faint, clear = MARGIN[contrast.ndim]
    clarity = (contrast.clamp(FAINT, CLEAR) / FAINT).log() / math.log(CLEAR / FAINT)
    margin = faint + (clear - faint) * clarity
    latitude = min(
        1.0, max(0.0, style.blur - 0.3) * (3, 1)[contrast.ndim - 2]
    )  # a sharp edge leaves no room for opinion
    if contrast.ndim == 3:
        return margin * latitude
    margin = torch.lerp(margin.minimum(margin * latitude), margin.new_tensor(GRAINY), min(1.0, 5 * style.speckle))
    return margin.maximum((THINNEST_MARK[2] - radius).clamp(max=0))
