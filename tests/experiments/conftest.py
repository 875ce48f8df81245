import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image
from scipy.io import savemat

from vesselflow.drawing import phantom
from vesselflow.io import read_table

SHAPE, SPACING, ORIGIN = (20, 24, 32), (0.5, 0.5, 0.8), (-4.0, 3.0, 10.0)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mhd":
        sitk.WriteImage(sitk.GetImageFromArray(array), path)
    else:
        Image.fromarray(array).save(path)


def fundus(seed):
    """Dark vessels in colour, and their label."""
    image, truth = phantom((104, 112), seed)
    colours = np.array([200, 140, 60]) - image[..., None] * np.array([30, 70, 15])
    return colours.clip(0, 255).astype(np.uint8), truth * np.uint8(255)


@pytest.fixture(scope="session")
def drawn_sets(tmp_path_factory):
    """Small drawn stand-ins for the public sets, in their layouts."""
    root = tmp_path_factory.mktemp("data")
    (root / "DRIVE_junctions").mkdir()
    pictures = [fundus(seed) for seed in range(7)]
    view = np.pad(np.full((100, 108), np.uint8(255)), 2)
    for number in range(1, 41):
        image, truth = pictures[number % 7]
        half = "test" if number <= 20 else "training"
        save(root / f"DRIVE/{half}/images/{number:02}_{half}.tif", image)
        save(root / f"DRIVE/{half}/1st_manual/{number:02}_manual1.gif", truth)
        save(root / f"DRIVE/{half}/mask/{number:02}_{half}_mask.gif", view)
        if half == "test":
            save(root / f"DRIVE/test/2nd_manual/{number:02}_manual2.gif", truth)
            points = np.argwhere(truth)[::200] + 1
            savemat(root / f"DRIVE_junctions/{number:02}_test_JunctionsPos.mat", {"BiffPos": points, "CrossPos": []})
            save(root / f"STARE/stare-images/im{number:04}.ppm", image)
            save(root / f"STARE/labels-ah/im{number:04}.ah.ppm", truth)
            save(root / f"STARE/unofficial_fov/mask_{number:04}.png", view)
    for number in (1, 3):
        image, truth = phantom((24, 28, 32), number)
        save(root / f"VascuSynth/dataset_{number}/noisy.mhd", image)
        save(root / f"VascuSynth/dataset_{number}/original.mhd", truth.astype(np.uint8))
    for name in ("burgess2014_fine", "burgess2014_lowerRes"):
        save_stack(root / f"vesselNN/denoised/{name}_BM4D_denoised.tif", image[:8])
        save_stack(root / f"vesselNN/labels/{name}_labels_v1.tif", truth[:8].astype(np.uint8))
    return root


def save_stack(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, array)


@pytest.fixture(scope="session")
def runs_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def trial(drawn_sets, runs_folder):
    """The arguments of a very short experiment. The tests share its runs, as the scripts do."""
    return [str(drawn_sets), "--runs", str(runs_folder), "--cases", "2", "--epochs", "1", "--steps-per-epoch", "4"]


@pytest.fixture
def table(runs_folder):
    return lambda name: read_table(runs_folder / "tables" / f"{name}.csv")


def save_volume(path, array):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing(SPACING)
    image.SetOrigin(ORIGIN)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)


def drawn_tube(row, floor, contrast):
    """A tube along x through slice 10."""
    z, y, _ = np.indices(SHAPE)
    profile = np.exp(-((z - 10) ** 2 + (y - row) ** 2) / 6)
    return (floor + contrast * (profile + np.random.default_rng(row).normal(0, 0.05, SHAPE))).astype(np.int16)


@pytest.fixture
def tubetk_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("TubeTK")
    for number, row in ((1, 12), (2, 7), (3, 15)):
        save_volume(folder / f"Normal-00{number}/MRA/Normal00{number}-MRA.mha", drawn_tube(row, 100, 400))
        if number > 1:
            model = folder / f"Normal-00{number}/AuxillaryData/VascularNetwork.tre"
            model.parent.mkdir()
            model.write_text(
                "ObjectType = Tube\nOffset = -4 3 10\nElementSpacing = 0.5 0.5 0.8\nPointDim = x y z r\n"
                "NPoints = 32\nPoints =\n" + "".join(f"{x} {row} 10 0.3\n" for x in range(32))
            )
    return folder


@pytest.fixture
def vessel12_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("VESSEL12")
    lungs = np.zeros(SHAPE, np.uint8)
    lungs[2:-2, 2:-2, 2:-2] = 1
    scan = drawn_tube(12, -850, 1300)
    examples = folder / "VESSEL12_ExampleScans"
    save_volume(folder / "VESSEL12_01-05/VESSEL12_01.mhd", scan)
    save_volume(folder / "VESSEL12_01-20_Lungmasks/VESSEL12_01.mhd", lungs)
    save_volume(examples / "Scans/VESSEL12_21.mhd", scan)
    save_volume(examples / "Lungmasks/VESSEL12_21.mhd", lungs)
    (examples / "Annotations").mkdir()
    # The last vessel point is outside the lungs, where the response is blanked.
    points = "8,12,10,1\n20,12,10,1\n25,12,10,1\n0,12,10,1\n8,4,10,0\n20,19,5,0\n"
    (examples / "Annotations/VESSEL12_21_Annotations.csv").write_text(points)
    return folder
