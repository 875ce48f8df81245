import numpy as np
import pytest
import SimpleITK as sitk

from vesselflow import io
from vesselflow.errors import InputError


@pytest.mark.parametrize(
    ("folder", "images", "labels", "first_pair", "shape"),
    [
        ("DRIVE", "test/images", "test/2nd_manual", ("01_test", "01_manual2"), (3, 584, 565)),
        ("STARE", "stare-images", "labels-ah", ("im0001", "im0001.ah"), (3, 605, 700)),
        ("HRF", "images", "manual1", ("01_dr", "01_dr"), (3, 2336, 3504)),
        ("CHASE_DB1", "*.jpg", "*_1stHO.png", ("Image_01L", "Image_01L_1stHO"), (3, 960, 999)),
        ("VessMAP", "images", "labels", ("525", "525"), (1, 256, 256)),
        ("VascuSynth", "*/noisy.mhd", "*/original.mhd", ("dataset_1_noisy", "dataset_1_original"), (1, 100, 100, 100)),
        (
            "vesselNN",
            "denoised",
            "labels",
            ("bbbDisruption_BM4D_denoised", "bbbDisruption_labels_v1"),
            (1, 15, 512, 512),
        ),
        ("ICBM_MRA", "source/MNI_0656", "ground_truth", ("MNI_0656", "MNI_0656"), (1, 247, 320, 320)),
    ],
)
def test_public_sets_read_and_pair(real_data, folder, images, labels, first_pair, shape):
    root, stack = real_data(folder), folder == "ICBM_MRA"
    sources = io.find_sources(root / images, stack=stack)
    label = io.pair(sources, root / labels, stack=stack)[sources[0].name]
    assert sources[0].name.endswith(first_pair[0]) and label.name.endswith(first_pair[1])
    assert io.read(sources[0]).array.shape == shape
    mask = io.read_mask(label).array
    assert mask.shape[1:] == shape[1:] and 0.001 < mask.mean() < 0.5
    with pytest.raises(InputError, match="not a mask"):
        io.read_mask(sources[0])


@pytest.mark.parametrize("name", ["IBSI_chestCT", "IRCADb/PATIENT_DICOM"])
def test_real_series_agree_with_itks_series_reader(real_data, name):
    truth = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(real_data(name))))
    scan = io.read(real_data(name))
    assert np.array_equal(scan.array[0], sitk.GetArrayFromImage(truth))
    assert scan.geometry.spacing == pytest.approx(truth.GetSpacing()[::-1])
    assert scan.geometry.affine[:3, 3] * [-1, -1, 1] == pytest.approx(truth.GetOrigin())


def test_an_angiogram_with_a_zeroed_background_is_not_a_mask(real_data):
    with pytest.raises(InputError, match="not a mask"):
        io.read_mask(real_data("niivue") / "chris_MRA.nii.gz")
