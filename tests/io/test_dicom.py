import gzip
import shutil

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vesselflow import io
from vesselflow.errors import InputError

VOLUME = np.random.default_rng(0).integers(0, 4000, (6, 8, 10))


@pytest.mark.parametrize("storage", ["2", "4", "7"])  # CT, MR, secondary capture
def test_slices_are_ordered_by_position(tmp_path, dicom, storage):
    row, column, normal = Rotation.from_euler("xyz", [70, 20, 130], degrees=True).as_matrix().T
    origin = np.array([10, -20, 30])
    for name, index in enumerate([3, 0, 5, 1, 4, 2]):
        path = dicom(f"scan/1.2.{name}", VOLUME[index], origin + 2 * index * normal, [*row, *column], storage=storage)
    shutil.copy(path, tmp_path / "scan/copy")
    dicom("scan/report", None, None, storage="88.11")
    (source,) = io.find_sources(tmp_path)
    scan = io.read(source)
    assert source.name == "scan"
    assert np.array_equal(scan.array[0], VOLUME)
    assert scan.geometry.spacing == pytest.approx((2, 0.5, 0.75), abs=1e-5)
    path = io.write_mask(tmp_path, "scan", scan.array[0] > 2000, scan.geometry)
    corner = (origin + 9 * 0.75 * row + 7 * 0.5 * column + 5 * 2 * normal) * [-1, -1, 1]
    assert nibabel.load(path).affine @ [9, 7, 5, 1] == pytest.approx([*corner, 1], abs=1e-4)
    assert np.array_equal(nibabel.load(path).dataobj, VOLUME.T > 2000)
    assert b"Secret" not in gzip.decompress(path.read_bytes())


def test_series_and_localisers_are_kept_apart(tmp_path, dicom):
    for index in range(6):
        dicom(f"scan/{index}a", VOLUME[index], (0, 0, index), series=3)
        dicom(f"scan/{index}b", VOLUME[index] + 1, (0, 0, index), series=7)
    dicom("scan/scout", VOLUME[0], orientation=(1, 0, 0, 0, 0, -1), series=3)
    for inputs in (tmp_path / "scan", tmp_path / "scan/*", list((tmp_path / "scan").iterdir())):
        arrays = {source.name: io.read(source).array[0] for source in io.find_sources(inputs)}
        assert arrays.keys() == {"scan_series3", "scan_series7", "scout"}
        assert np.array_equal(arrays["scan_series3"], VOLUME) and np.array_equal(arrays["scan_series7"], VOLUME + 1)
    with pytest.raises(InputError, match="holds 3 images"):
        io.read(tmp_path / "scan")


def test_a_gap_is_named_and_a_broken_slice_is_reported(tmp_path, dicom):
    paths = [dicom(f"s{index}.dcm", VOLUME[index], (0, 0, 2 * index)) for index in range(6)]
    paths[3].write_bytes(paths[3].read_bytes()[:-20])
    series, broken = io.find_sources(tmp_path)
    with pytest.raises(InputError, match=r"gap of 4 mm between s2\.dcm and s4\.dcm"):
        io.read(series)
    with pytest.raises(InputError, match=r"s3\.dcm: is damaged"):
        io.read(broken)


def test_each_slice_has_its_own_rescaling(tmp_path, dicom):
    slopes = np.array([1, 2, 0.5, 1, 1.25, 3])
    for index, slope in enumerate(slopes):
        dicom(
            str(index),
            VOLUME[index],
            (0, 0, index),
            extra={(0x28, 0x1052): ("DS", -1024), (0x28, 0x1053): ("DS", slope)},
        )
    array = io.read(tmp_path).array
    assert np.array_equal(array[0], VOLUME * slopes[:, None, None] - 1024)
    assert array.dtype == np.float32


def test_a_tilted_gantry_keeps_every_slice_in_place(tmp_path, dicom):
    for index in range(6):
        dicom(f"scan/{index}", VOLUME[index], (0, 0.4 * index, 2 * index))
    path = io.write_mask(tmp_path, "scan", VOLUME > 2000, io.read(tmp_path / "scan").geometry)
    assert nibabel.load(path).affine @ [0, 0, 5, 1] == pytest.approx([0, -2, 10, 1])


def test_single_files_are_2d_and_monochrome1_is_inverted(tmp_path, dicom):
    dicom("a.dcm", VOLUME[0], None, storage="1")
    dicom("b.dcm", VOLUME[0], None, storage="1", extra={(0x28, 0x04): ("CS", "MONOCHROME1")})
    plain, inverted = map(io.read, io.find_sources(tmp_path))
    assert np.array_equal(plain.array, VOLUME[:1]) and np.array_equal(inverted.array, 65535 - VOLUME[:1])
    assert (plain.geometry.spacing, plain.geometry.unit) == (None, "px")
    geometry = io.read(dicom("c.dcm", VOLUME[0])).geometry
    assert (geometry.shape, geometry.spacing) == ((8, 10), (0.5, 0.75))
    assert nibabel.load(io.write_mask(tmp_path, "c", VOLUME[0] > 9, geometry)).shape == (10, 8, 1)


def test_repeated_positions_and_cine_loops_need_a_channel(tmp_path, dicom):
    for time in range(2):
        for index in range(6):
            dicom(f"scan/{time}{index}", VOLUME[index] + time, (0, 0, index))
    cine = dicom(
        "run.dcm", VOLUME, None, storage="12.1", extra={(0x08, 0x60): ("CS", "XA"), (0x18, 0x1063): ("DS", 66)}
    )
    for path, second in ((tmp_path / "scan", VOLUME + 1), (cine, VOLUME[1])):
        with pytest.raises(InputError, match="--channel"):
            io.read(path)
        assert np.array_equal(io.read(path, channel=1).array[0], second)
    (tmp_path / "scan/13").unlink()
    with pytest.raises(InputError, match="that of 03 has 1"):
        io.read(tmp_path / "scan", channel=0)
