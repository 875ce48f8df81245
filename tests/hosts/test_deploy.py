"""The real MONAI Deploy application, from a DICOM series to a SEG that highdicom reads back."""

import subprocess
import sys

import highdicom
import nibabel
import numpy as np
import pytest
import torch
from pydicom import Dataset, dcmread
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation

from vesselflow.drawing import phantom

AXES = Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix().T.round(8)


def write_series(folder, shape=(32, 48, 64)):
    """An oblique, anonymised CT of drawn tubes with oblong pixels, and with names and numbers in no order."""
    folder.mkdir(parents=True)
    voxels = (phantom(shape)[0] * 400 + 1000).clip(0).astype(np.uint16)
    shared = {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        **{f"{name}UID": generate_uid() for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")},
        **{"PixelSpacing": [0.7, 0.5], "SliceThickness": 0.9, "ImageOrientationPatient": AXES[:2].ravel().tolist()},
        **{"RescaleSlope": 1, "RescaleIntercept": -1024},
    }
    for k, number in enumerate(np.random.default_rng(0).permutation(shape[0]).tolist()):
        file = Dataset()
        file.update(shared | {"InstanceNumber": number})
        file.ImagePositionPatient = ([10, -20, 30] + 0.9 * k * AXES[2]).round(6).tolist()
        file.set_pixel_data(voxels[k], "MONOCHROME2", 16)
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    return folder


@pytest.fixture
def deploy(root, tmp_path):
    def deploy(series, *options):
        command = [sys.executable, "-m", "scripts.hosts.deploy", series, "--out", tmp_path / "seg", *options]
        return subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8", timeout=600)

    return deploy


@pytest.fixture
def compare(deploy, segment, agree, tmp_path):
    """Places each frame by its own position, with no help from our reader, and checks the slice that it cites."""

    def compare(series, *options):
        result = deploy(series, *options)
        assert result.returncode == 0, result.stderr
        segment(series, "--out", tmp_path / "cli", *options)
        expected = nibabel.load(next(tmp_path.glob("cli/*_mask.nii.gz")))
        (path,) = (tmp_path / "seg").iterdir()
        seg, mask = highdicom.seg.segread(path), np.zeros(expected.shape, bool)
        sources = {file.SOPInstanceUID: file for file in map(dcmread, series.iterdir())}
        shared = seg.SharedFunctionalGroupsSequence[0]
        for frame in seg.PerFrameFunctionalGroupsSequence:
            source = sources[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
            position = np.array(frame.PlanePositionSequence[0].ImagePositionPatient)
            assert np.allclose(position, source.ImagePositionPatient, atol=1e-4)
            assert np.allclose(
                shared.PlaneOrientationSequence[0].ImageOrientationPatient, source.ImageOrientationPatient
            )
            assert np.allclose(shared.PixelMeasuresSequence[0].PixelSpacing, source.PixelSpacing)
            assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID) == (
                source.StudyInstanceUID,
                source.FrameOfReferenceUID,
            )
            corner = nibabel.affines.apply_affine(np.linalg.inv(expected.affine), position * [-1, -1, 1])
            k = round(corner[2])
            assert np.allclose(corner, [0, 0, k], atol=0.01)
            mask[:, :, k] = seg.get_pixels_by_source_instance([source.SOPInstanceUID])[0, :, :, 0].T
        assert agree(mask, np.asarray(expected.dataobj))
        return mask

    return compare


def test_the_seg_lies_on_its_slices_and_is_the_command_lines_mask(compare, tmp_path):
    mask = compare(write_series(tmp_path / "ma série"))
    truth = phantom(mask.shape[::-1])[1].T
    assert truth[mask].mean() > 0.5


def test_other_weights_are_used(compare, root, tmp_path):
    state = torch.load(root / "models/model_3d.pt", weights_only=True)
    torch.save(state | {"fitted_threshold": torch.tensor(0.1)}, tmp_path / "model.pt")
    compare(write_series(tmp_path / "series"), "--weights", tmp_path / "model.pt")


def test_a_series_without_vessels_gets_an_empty_seg(deploy, tmp_path):
    for path in write_series(tmp_path / "series", (16, 32, 32)).iterdir():
        file = dcmread(path)
        file.PixelData = bytes(len(file.PixelData))
        file.save_as(path)
    result = deploy(tmp_path / "series")
    assert result.returncode == 0, result.stderr
    assert not highdicom.seg.segread(result.stdout.splitlines()[-1]).pixel_array.any()


def test_a_real_ct(compare, real_data):
    compare(next(real_data("IBSI_chestCT").rglob("*.dcm")).parent)


@pytest.mark.parametrize("cause", ["gap", "holds 2 images", "not 3D"])
def test_bad_input_ends_in_one_line_and_no_seg(deploy, root, tmp_path, cause):
    series, options = write_series(tmp_path / "series", (16, 32, 32)), []
    if cause == "gap":
        sorted(series.iterdir(), key=lambda path: dcmread(path).ImagePositionPatient[2])[5].unlink()
    elif cause == "not 3D":
        options = ["--weights", root / "models/model.pt"]
    else:
        write_series(series / "another", (16, 32, 32))
    result = deploy(series, *options)
    assert result.returncode == 1 and cause in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr
    assert not (tmp_path / "seg").exists()
