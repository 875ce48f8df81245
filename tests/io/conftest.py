import struct

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def ell():
    """A 70 x 110 L, which no turn or flip maps onto itself."""
    mask = np.zeros((70, 110), bool)
    mask[8:50, 12:18] = mask[44:50, 12:80] = True
    return mask


@pytest.fixture
def grey(ell):
    return (ell * 150 + np.random.default_rng(0).integers(0, 60, ell.shape)).astype(np.uint8)


@pytest.fixture
def save(tmp_path):
    """Saves an array or a Pillow image below the test's folder."""

    def save(name, picture=None, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = np.eye(5, 6, dtype=np.uint8) if picture is None else picture
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
        return path

    return save


def _element(group, number, kind, value):
    if kind == "US":
        value = struct.pack("<H", value)
    elif not isinstance(value, bytes):
        value = "\\".join(map(str, np.atleast_1d(value))).encode()
    value += (b"\0" if kind in ("UI", "OW") else b" ") * (len(value) % 2)
    length = struct.pack("<HI", 0, len(value)) if kind == "OW" else struct.pack("<H", len(value))
    return struct.pack("<HH", group, number) + kind.encode() + length + value


@pytest.fixture
def dicom(tmp_path):
    """Encodes a DICOM file from the standard, so that the library under test does not also write its input."""
    count = 0

    def dicom(name, pixels, position=(0, 0, 0), orientation=(1, 0, 0, 0, 1, 0), series=1, storage="2", extra=None):
        nonlocal count
        count += 1
        storage = f"1.2.840.10008.5.1.4.1.1.{storage}"
        tags = {
            (0x08, 0x16): ("UI", storage),
            (0x08, 0x18): ("UI", f"1.2.3.{series}.{count}"),
            (0x08, 0x60): ("CS", "CT"),
            (0x10, 0x10): ("PN", "Secret^Patient"),
            (0x20, 0x0E): ("UI", f"1.2.3.{series}"),
            (0x20, 0x11): ("IS", series),
            (0x20, 0x13): ("IS", count),
        }
        if position is not None:
            tags[0x20, 0x32] = ("DS", np.round(position, 6))
            tags[0x20, 0x37] = ("DS", np.round(orientation, 8))
            tags[0x28, 0x30] = ("DS", (0.5, 0.75))
        if pixels is not None:
            rows, columns = pixels.shape[-2:]
            sizes = {0x02: 1, 0x10: rows, 0x11: columns, 0x100: 16, 0x101: 16, 0x102: 15, 0x103: 0}
            tags |= {(0x28, number): ("US", value) for number, value in sizes.items()}
            tags |= {(0x28, 0x04): ("CS", "MONOCHROME2"), (0x7FE0, 0x10): ("OW", pixels.astype("<u2").tobytes())}
            if pixels.ndim == 3:
                tags[0x28, 0x08] = ("IS", len(pixels))
        meta = _element(2, 2, "UI", storage) + _element(2, 0x10, "UI", "1.2.840.10008.1.2.1")
        body = b"".join(_element(*tag, *value) for tag, value in sorted((tags | (extra or {})).items()))
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(128) + b"DICM" + _element(2, 0, "UL", struct.pack("<I", len(meta))) + meta + body)
        return path

    return dicom
