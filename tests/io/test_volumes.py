import gzip
import pickle
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from vesselflow import io
from vesselflow.errors import InputError

shapes = st.tuples(st.integers(1, 7), st.integers(2, 7), st.integers(1, 7))
spacings = st.tuples(*[st.floats(0.01, 20)] * 3)
seeds = st.integers(0, 2**16)
VOLUME = np.random.default_rng(0).integers(0, 250, (5, 7, 9), dtype=np.uint8)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".nhdr"])
@given(shape=shapes, spacing=spacings, seed=seeds)
def test_outputs_lie_on_an_oblique_flipped_anisotropic_grid(tmp_path_factory, suffix, shape, spacing, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("grid")
    voxels = rng.integers(-999, 999, shape, dtype=np.int16)
    image = sitk.GetImageFromArray(voxels, isVector=False)
    image.SetSpacing(spacing)
    image.SetOrigin(rng.uniform(-200, 200, 3))
    image.SetDirection((Rotation.from_quat(rng.normal(size=4)).as_matrix() * rng.choice([-1, 1], 3)).ravel())
    sitk.WriteImage(image, folder / f"a{suffix}")

    scan = io.read(folder / f"a{suffix}")
    geometry = pickle.loads(pickle.dumps(scan.geometry))
    assert len(geometry.shape) == (2 if 1 in shape else 3)
    assert np.array_equal(scan.array.ravel(), voxels.ravel())
    last = [*(np.array(geometry.shape[::-1]) - 1), 0][:3]
    left, back, up = image.TransformIndexToPhysicalPoint([size - 1 for size in image.GetSize()])
    assert geometry.affine @ [*last, 1] == pytest.approx([-left, -back, up, 1], abs=1e-3)

    field = np.stack([scan.array[0], -scan.array[0]]) / 4
    for path, truth, dtype in [
        (io.write_mask(folder, "a", scan.array[0] > 0, geometry), voxels > 0, np.uint8),
        (io.write_map(folder, "a", "vesselness", field[0], geometry), voxels / 4, np.float32),
        (io.write_map(folder, "a", "direction", field, geometry), np.stack([voxels, -voxels], -1) / 4, np.float32),
    ]:
        assert path.name.endswith({".mhd": ".mha", ".nhdr": ".nrrd"}.get(suffix, suffix))
        output = sitk.ReadImage(path)
        array = sitk.GetArrayFromImage(output)
        assert array.dtype == dtype and np.array_equal(array.ravel(), truth.ravel())
        if truth.ndim == 3 or 1 not in shape:  # ITK drops trailing axes of length one from NIfTI vectors
            assert output.GetSize() == image.GetSize()
            assert output.GetSpacing() == pytest.approx(spacing, rel=1e-5)
            assert output.GetOrigin() == pytest.approx(image.GetOrigin(), abs=1e-4)
            assert output.GetDirection() == pytest.approx(image.GetDirection(), abs=1e-4)
    assert np.array_equal(io.read_map(io.output_path(folder, "a", "vesselness", geometry)), field[0])


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif"])
@given(shape=shapes, spacing=spacings, seed=seeds)
def test_tiff_round_trip(tmp_path_factory, suffix, shape, spacing, seed):
    folder = tmp_path_factory.mktemp("tiff")
    voxels = np.random.default_rng(seed).random([size + 1 for size in shape], dtype=np.float32)
    z, y, x = spacing
    if suffix == ".tif":
        options = {
            "imagej": True,
            "resolution": (1 / x, 1 / y),
            "metadata": {"axes": "ZYX", "spacing": z, "unit": "um"},
        }
    else:
        options = {"metadata": {"axes": "ZYX", "PhysicalSizeX": x, "PhysicalSizeY": y, "PhysicalSizeZ": z}}
    tifffile.imwrite(folder / f"a{suffix}", voxels, photometric="minisblack", **options)
    scan = io.read(folder / f"a{suffix}")
    path = io.write_map(folder, "a", "radius", scan.array[0], scan.geometry)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), voxels)
    assert io.read_geometry(path).spacing == pytest.approx(spacing, rel=1e-6)
    field = np.stack([voxels, -voxels, 2 * voxels])
    path = io.write_map(folder, "a", "direction", field, scan.geometry)
    assert np.array_equal(tifffile.imread(path), field.swapaxes(0, 1))


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("shape", [(9, 7), (9, 7, 1), (9, 1, 5), (9, 7, 5, 1)])
def test_nifti_keeps_both_transforms_and_its_axes_but_no_text(tmp_path, kind, shape):
    voxels = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    image = kind(voxels, None, kind.header_class(endianness=">"))
    image.set_data_dtype(np.int16)
    image.set_qform(np.diag([-0.6, 2, 3, 1]), "scanner")
    image.set_sform([[0, 2, 0, 5], [0.6, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]], "mni")
    image.header.set_slope_inter(0.5, -10)
    image.header["descrip"] = image.header["aux_file"] = b"Secret"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Secret"))
    (tmp_path / "a.Nii.GZ").write_bytes(gzip.compress(image.to_bytes()))
    scan = io.read(tmp_path / "a.Nii.GZ")
    assert np.array_equal(scan.array[0], voxels.T.squeeze() * 0.5 - 10)
    assert scan.geometry.spacing[-1] == 0.6
    path = io.write_mask(tmp_path, "a", scan.array[0] > 0, scan.geometry.with_spacing(9))
    mask = nibabel.load(path)
    assert np.array_equal(mask.dataobj, voxels > 20)
    assert np.array_equal(mask.get_qform(), image.get_qform()) and np.array_equal(mask.get_sform(), image.get_sform())
    assert (mask.header["qform_code"], mask.header["sform_code"]) == (1, 4)
    assert b"Secret" not in gzip.decompress(path.read_bytes())


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
@pytest.mark.parametrize("vector", [False, True])
def test_time_series_and_vectors_need_a_channel(tmp_path, suffix, vector):
    volumes = [sitk.GetImageFromArray(VOLUME + step) for step in range(2)]
    sitk.WriteImage((sitk.Compose if vector else sitk.JoinSeries)(volumes), tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match="--channel"):
        io.read(tmp_path / f"a{suffix}")
    scan = io.read(tmp_path / f"a{suffix}", channel=1)
    assert np.array_equal(scan.array[0], VOLUME + 1)
    assert sitk.ReadImage(io.write_mask(tmp_path, "a", VOLUME > 9, scan.geometry)).GetSize() == (9, 7, 5)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_header_without_spacing_gives_pixels_and_so_does_its_mask(tmp_path, newline):
    lines = ["NDims = 3", "DimSize = 9 7 5", "ElementType = MET_UCHAR", "ElementDataFile = é b.raw"]
    (tmp_path / "a.MHD").write_bytes(newline.join(lines).encode())
    (source,) = io.find_sources(tmp_path)
    with pytest.raises(InputError, match=r"é b\.raw is missing"):
        io.read(source)
    before = source.fingerprint()
    VOLUME.tofile(tmp_path / "é b.raw")
    assert before != source.fingerprint() == pickle.loads(pickle.dumps(source)).fingerprint()
    scan = io.read(source)
    assert np.array_equal(scan.array[0], VOLUME)
    for geometry in (scan.geometry, io.read_geometry(io.write_mask(tmp_path, "a", VOLUME > 9, scan.geometry))):
        assert (geometry.spacing, geometry.unit) == (None, "px")


def test_nrrd_units_survive(tmp_path):
    header = (
        'NRRD0004\ntype: uchar\ndimension: 3\nsizes: 9 7 5\nspacings: 1 2 3\nunits: "microns" "microns" "microns"\n'
    )
    (tmp_path / "a.nrrd").write_bytes(f"{header}encoding: raw\npatient:=Secret\n\n".encode() + VOLUME.tobytes())
    path = io.write_mask(tmp_path, "a", VOLUME > 9, io.read(tmp_path / "a.nrrd").geometry)
    assert (io.read_geometry(path).spacing, io.read_geometry(path).unit) == ((3, 2, 1), "um")
    assert b"Secret" not in path.read_bytes()


def test_reading_from_threads(tmp_path):
    for step, suffix in enumerate([".mha", ".nrrd", ".nii.gz", ".tif", ".dcm"]):
        sitk.WriteImage(sitk.GetImageFromArray(VOLUME + step), tmp_path / f"{step}{suffix}")
    sources = io.find_sources(tmp_path) * 20
    with ThreadPoolExecutor(4) as pool:
        for source, scan in zip(sources, pool.map(io.read, sources)):
            assert np.array_equal(scan.array[0], VOLUME + int(source.name))


def test_arrays():
    rgba = np.moveaxis(VOLUME[:4], 0, -1)
    assert np.array_equal(io.Scan.from_array(rgba).array, VOLUME[:3])
    assert np.array_equal(io.Scan.from_array(rgba, spacing=(1, 1, 2)).array, rgba[None])
    assert io.Scan.from_array(VOLUME[:1], spacing=(3, 2, 1)).geometry.spacing == (2, 1)
    scan = io.Scan.from_array(VOLUME.astype(">i2")[::-1], (3, 2, 1), "µm")
    assert scan.array.dtype.isnative and scan.array.flags.c_contiguous and np.array_equal(scan.array[0], VOLUME[::-1])
    assert (scan.geometry.unit, scan.geometry.affine.diagonal().tolist()) == ("um", [1, 2, 3, 1])
    assert scan.geometry.with_spacing((6, 6, 6)).affine.diagonal().tolist() == [6, 6, 6, 1]
    for array in (VOLUME[None], VOLUME[:0], VOLUME * 1j, np.array([["a"]])):
        with pytest.raises(InputError, match="not an image"):
            io.Scan.from_array(array)
    for spacing in ((1, 2), (1, 0, 1), (1, np.nan, 1), "wide"):
        with pytest.raises(InputError, match="3 positive numbers"):
            io.Scan.from_array(VOLUME, spacing)
    with pytest.raises(InputError, match="furlong"):
        io.Scan.from_array(VOLUME, 1, "furlong")
