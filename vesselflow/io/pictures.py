"""PNG, JPEG, GIF, BMP, WebP and PPM/PGM, through Pillow."""

import importlib
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from vesselflow.io.formats import head, open_bytes
from vesselflow.io.geometry import PIXELS, Geometry
from vesselflow.io.header import Header, upright, upright_order

_PLUGINS = {"png": "Png", "jpeg": "Jpeg", "gif": "Gif", "bmp": "Bmp", "webp": "WebP", "ppm": "Ppm"}
_SPACING_KEY = "vesselflow_spacing"  # PNG has no field for it, and a mask has to be measured in its image's unit
_PNG_DEPTH, _PNG_COLOUR_TYPE, _PNG_GREY_ALPHA = 24, 25, 4


@contextmanager
def _opened(path: Path, format: str) -> Iterator[Any]:
    """`Image.open` refuses large pictures unless a global is changed. We check the size against memory ourselves."""
    plugin = importlib.import_module(f"PIL.{_PLUGINS[format]}ImagePlugin")
    with open_bytes(path) as stream:
        yield getattr(plugin, f"{_PLUGINS[format]}ImageFile")(stream)


def open_picture(path: Path, format: str) -> Header:
    with _opened(path, format) as image:
        # The base method reads the header alone; PNG's own would decode the picture first.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        spacing, unit = json.loads(image.info.get(_SPACING_KEY, "null")) or (None, PIXELS)
        geometry = Geometry.unplaced(upright_order(image.size[::-1], orientation), spacing, unit)
        frames, mode = getattr(image, "n_frames", 1), image.mode
        palette = _palette(image) if mode == "P" and frames == 1 else None
    deep_png = format == "png" and mode in ("RGB", "RGBA") and head(path)[_PNG_DEPTH] == 16
    if deep_png and head(path)[_PNG_COLOUR_TYPE] == _PNG_GREY_ALPHA:
        mode = "LA"

    def decode() -> np.ndarray:
        with _opened(path, format) as image:
            if frames > 1:
                return upright(np.stack([_frame(image, index) for index in range(frames)]), orientation)
            pixels = _deep_png(path) if deep_png else _pixels(image)
        return upright(np.moveaxis(np.atleast_3d(pixels), -1, 0), orientation)

    if frames > 1:
        return Header(geometry, decode, frames)
    if palette is not None:
        return Header(geometry, decode, len(palette), rgb=True, alpha=len(palette) == 4, palette=palette)
    channels = 3 if mode == "CMYK" else Image.getmodebands(mode)
    return Header(geometry, decode, channels, 2 if deep_png else 1, rgb=channels > 2, alpha=channels in (2, 4))


def _palette(image: Any) -> np.ndarray:
    """The colour of each index, as (3 or 4, 256), found by converting a swatch so that nothing is decoded."""
    swatch = Image.frombytes("P", (256, 1), bytes(range(256)))
    swatch.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
    swatch.info = image.info
    return np.asarray(swatch.convert("RGBA" if "transparency" in image.info else "RGB"))[0].T


def _frame(image: Any, index: int) -> np.ndarray:
    image.seek(index)
    return np.asarray(image.convert("L"))


def _deep_png(path: Path) -> np.ndarray:
    """Pillow cuts 16-bit colour to 8 bits."""
    import imagecodecs

    with open_bytes(path) as stream:
        return imagecodecs.png_decode(stream.read())


def _pixels(image: Any) -> np.ndarray:
    if image.format == "PPM" and image.tile[0].codec_name == "ppm":
        # Pillow rescales these pixel by pixel in Python, and cuts colour to 8 bits. They are a plain array.
        dtype = np.dtype(">u2" if image.tile[0].args[-1] > 255 else "u1")
        image.fp.seek(image.tile[0].offset)
        data = image.fp.read(image.height * image.width * len(image.getbands()) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(image.height, image.width, len(image.getbands()))
    if image.mode in ("1", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    pixels = np.asarray(image)
    return pixels.astype(np.uint16) if image.format == "PPM" and image.mode == "I" else pixels


def write_png(path: Path, pixels: np.ndarray, software: str, geometry: Geometry | None = None) -> None:
    """`pixels` is uint8, (H, W) or (H, W, 3)."""
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", software)
    if geometry and geometry.spacing:
        text.add_text(_SPACING_KEY, json.dumps([geometry.spacing, geometry.unit]))
    Image.fromarray(pixels).save(path, "PNG", pnginfo=text, compress_level=1, compress_type=zlib.Z_RLE)
