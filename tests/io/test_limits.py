import struct
import subprocess
import sys
import zlib

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from vesselflow import io
from vesselflow.errors import InputError
from vesselflow.io import memory

UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))
from vesselflow import errors, io
for source in io.find_sources(sys.argv[1]):
    try:
        print(source.name, io.read(source).array.shape)
    except errors.InputError as error:
        print(error)
print("torch" in sys.modules or "monai" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_headers_that_claim_too_much_are_refused_with_the_estimate(tmp_path, save):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 400))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(99))
    (tmp_path / "b.mha").write_text(
        "NDims = 3\nDimSize = 1000 1000 400\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    )
    (tmp_path / "c.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1000 1000 400\nencoding: raw\n\n0")
    (tmp_path / "d.pgm").write_text("P5 20000 20000 255\n0")
    png = save("e.png").read_bytes()
    chunk = b"IHDR" + struct.pack(">II", 20000, 20000) + png[24:29]
    (tmp_path / "e.png").write_bytes(png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:])
    with tifffile.TiffFile(save("f.tif"), mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(20000)
    save("small.png")
    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, tmp_path], capture_output=True, encoding="utf-8", check=True
    )
    *refusals, small, imports_torch = run.stdout.splitlines()
    assert len(refusals) == 6 and all("about 7.9 GB of memory" in line for line in refusals), run.stdout
    assert (small, imports_torch) == ("small (1, 5, 6)", "False")
    assert io.read_shape(tmp_path / "e.png") == (20000, 20000)


def test_the_limit_of_a_parent_cgroup_counts(tmp_path):
    (tmp_path / "jobs/7").mkdir(parents=True)
    (tmp_path / "jobs/7/memory.max").write_text("max\n")
    (tmp_path / "jobs/memory.max").write_text("2000000000\n")
    (tmp_path / "membership").write_text("0::/jobs/7\n")
    assert list(memory._cgroup_limits(tmp_path, tmp_path / "membership")) == [2 * 10**9]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".gif", ".bmp", ".pgm"])
def test_pillows_size_guard_neither_trips_nor_is_changed(save, grey, monkeypatch, suffix):
    path = save("a" + suffix, grey)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert io.read(path).array.shape == (1, 70, 110)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".nii", ".nii.gz", ".mha", ".nrrd", ".dcm"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_file_cut_anywhere_is_refused_in_one_line(tmp_path, grey, suffix, compressed):
    array = grey if suffix in (".png", ".jpg", ".bmp") else np.stack([grey] * 5)
    sitk.WriteImage(sitk.GetImageFromArray(array), tmp_path / f"a{suffix}", compressed)
    data = (tmp_path / f"a{suffix}").read_bytes()
    for length in np.linspace(3, len(data) - 200, 12, dtype=int):
        (tmp_path / f"cut{suffix}").write_bytes(data[:length])
        with pytest.raises(InputError, match=r"^\S+cut\.[^\n]+again$"):
            io.read(tmp_path / f"cut{suffix}")
