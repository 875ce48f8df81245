"""The public data sets, each in the layout that it is published in, and their splits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.io.matlab import MatReadError, loadmat

from scripts.experiments.cases import Case, Dataset
from vesselflow.errors import InputError

Split = tuple[Sequence[Case], Sequence[Case]]


class _Layout:
    """Finds files under a data set's folder, and says what was expected where they are missing."""

    def __init__(self, name: str, folder: Path, drive: Path) -> None:
        self.name, self.folder, self.drive = name, folder, drive

    def find(self, pattern: str) -> list[Path]:
        return sorted(path for path in self.folder.glob(pattern) if not path.name.startswith("."))

    def every(self, pattern: str, count: int | None = None) -> list[Path]:
        found = self.find(pattern)
        if not found or count not in (None, len(found)):
            raise InputError(
                f"{self.folder}: expected {count or 'some'} of {pattern} and found {len(found)}; "
                f"give the folder of {self.name} in its original layout."
            )
        return found

    def one(self, pattern: str) -> Path:
        """A file, gzipped or not."""
        return (self.find(f"{pattern}.gz") or self.every(pattern, 1))[0]

    def optional(self, pattern: str) -> Path | None:
        return next(iter(self.find(pattern)), None)


def _halves(cases: Sequence[Case]) -> Split:
    return cases[: len(cases) // 2], cases[len(cases) // 2 :]


def _unsplit(cases: Sequence[Case]) -> Split:
    data = Dataset.unsplit("", cases)
    return data.train, data.test


def _drive(layout: _Layout) -> Split:
    def half(name: str) -> list[Case]:
        return [
            Case(
                image.stem,
                image,
                (layout.one(f"{name}/1st_manual/{image.name[:2]}_manual1.gif"),),
                layout.one(f"{name}/mask/{image.stem}_mask.gif"),
                layout.optional(f"{name}/2nd_manual/{image.name[:2]}_manual2.gif"),
            )
            for image in layout.every(f"{name}/images/??_{name}.tif", 20)
        ]

    return half("training"), half("test")


def _rite(layout: _Layout) -> Split:
    """New labels for DRIVE's pictures, whose fields of view it lacks."""

    def relabel(name: str, cases: Sequence[Case]) -> list[Case]:
        labels = [layout.one(f"{name}/vessel/{case.name}.png") for case in cases]
        return [replace(case, truth=(label,), second_observer=None) for case, label in zip(cases, labels)]

    layout.every("training/vessel/??_training.png", 20)
    drive = load("DRIVE", layout.drive)
    return relabel("training", drive.train), relabel("test", drive.test)


def _with_unofficial_region(case: Case, layout: _Layout, number: str) -> Case:
    """STARE and CHASE_DB1 are published without fields of view, so a third party's are optional."""
    if layout.find("unofficial_fov"):
        return replace(case, region=layout.one(f"unofficial_fov/mask_{number}.png"))
    return replace(case, lit_region=True)


def _stare(layout: _Layout) -> Split:
    cases = []
    for image in layout.every("stare-images/im????.ppm" + (".gz" if layout.find("stare-images/*.gz") else ""), 20):
        name = image.name[:6]
        truth, second = layout.one(f"labels-ah/{name}.ah.ppm"), layout.optional(f"labels-vk/{name}.vk.ppm*")
        cases.append(_with_unofficial_region(Case(name, image, (truth,), second_observer=second), layout, name[2:]))
    return _halves(cases)


def _chase(layout: _Layout) -> Split:
    cases = []
    for image in layout.every("Image_??[LR].jpg"):
        truth, second = layout.one(f"{image.stem}_1stHO.png"), layout.optional(f"{image.stem}_2ndHO.png")
        case = Case(image.stem, image, (truth,), second_observer=second)
        cases.append(_with_unofficial_region(case, layout, image.stem[-3:]))
    return _halves(cases)


def _hrf(layout: _Layout) -> Split:
    cases = [
        Case(image.stem, image, (layout.one(f"manual1/{image.stem}.tif"),), layout.one(f"mask/{image.stem}_mask.tif"))
        for image in layout.every("images/??_*.[jJ][pP][gG]", 45)
    ]
    return cases[:21], cases[21:]  # Numbers 01 to 07 of each of the three diagnoses train.


def _vessmap(layout: _Layout) -> Split:
    images = layout.every("images/*.tiff")
    return _halves([Case(image.stem, image, (layout.one(f"labels/{image.stem}.png"),)) for image in images])


def _vascusynth(layout: _Layout) -> Split:
    folders = [image.parent for image in layout.every("dataset_*/noisy.mhd")]
    return _unsplit([Case(f.name, f / "noisy.mhd", (layout.one(f"{f.name}/original.mhd"),)) for f in folders])


def _vesselnn(layout: _Layout) -> Split:
    cases = []
    for image in layout.every("denoised/burgess2014_*_BM4D_denoised.tif"):
        name = image.name.removesuffix("_BM4D_denoised.tif")
        pixel = 1.59 if "lowerRes" in name else 0.994
        truth = layout.one(f"labels/{name}_labels_v1.tif")
        cases.append(Case(name, image, (truth,), spacing=(5.0, pixel, pixel), unit="um"))
    return _unsplit(cases)


def _ircadb(layout: _Layout) -> Split:
    """One patient's folder. The truth is the portal and the hepatic veins, inside the liver."""
    image = layout.one("PATIENT_DICOM")
    truth = tuple(layout.one(f"MASKS_DICOM/{name}") for name in ("portalvein", "venoussystem"))
    return _unsplit([Case("liver", image, truth, layout.one("MASKS_DICOM/liver"))])


def _icbm(layout: _Layout) -> Split:
    """The label omits thin vessels, so sensitivity says more here than Dice."""
    images = layout.every("source/MNI_*")
    layout.every("ground_truth/MNI_*")
    volume = Case("", layout.folder, spacing=(0.62, 0.62, 0.62), unit="mm", stack=True, truth_above=100)
    return _unsplit(
        [replace(volume, name=i.name, image=i, truth=tuple(layout.find(f"ground_truth/{i.name}"))) for i in images]
    )


def _tubetk(layout: _Layout) -> Split:
    """The subjects with a vessel model are the test set, and the others train."""
    model = "AuxillaryData/VascularNetwork.tre"  # So spelt in the data set.
    cases = [
        Case(image.parts[-3], image, tuple(layout.find(f"{image.parts[-3]}/{model}*")[:1]))
        for image in layout.every("Normal-*/MRA/Normal*-MRA.mha")
    ]
    layout.every(f"Normal-*/{model}*")
    return [case for case in cases if not case.truth], [case for case in cases if case.truth]


def _vessel12(layout: _Layout) -> Split:
    """Scans 01 to 20 train, in whichever folders their archives made; the three annotated examples are the test set."""
    examples = "VESSEL12_ExampleScans"
    test = [
        Case(
            image.stem,
            image,
            region=layout.one(f"{examples}/Lungmasks/{image.name}"),
            points=layout.one(f"{examples}/Annotations/{image.stem}_Annotations.csv"),
        )
        for image in layout.every(f"{examples}/Scans/VESSEL12_??.mhd")
    ]
    train = [
        Case(image.stem, image, region=layout.one(f"**/*[Ll]ung[Mm]asks*/{image.name}"))
        for image in layout.find("**/VESSEL12_??.mhd")
        if (parts := image.relative_to(layout.folder).parts)[0] != examples and "lungmask" not in str(parts).lower()
    ]
    return train, test


DATASETS: dict[str, Callable[[_Layout], Split]] = {
    "DRIVE": _drive,
    "STARE": _stare,
    "HRF": _hrf,
    "RITE": _rite,
    "CHASE_DB1": _chase,
    "VessMAP": _vessmap,
    "VascuSynth": _vascusynth,
    "vesselNN": _vesselnn,
    "IRCADb": _ircadb,
    "ICBM_MRA": _icbm,
    "TubeTK": _tubetk,
    "VESSEL12": _vessel12,
}


def load(name: str, folder: str | Path, drive: str | Path | None = None) -> Dataset:
    """The cases of the set `name` in `folder`; no image is read. RITE needs `drive`, by default DRIVE beside it."""
    if name not in DATASETS:
        raise InputError(f"{name!r} is not a known data set; choose from {', '.join(DATASETS)}.")
    folder = Path(folder).absolute()
    train, test = DATASETS[name](_Layout(name, folder, Path(drive or folder.parent / "DRIVE")))
    return Dataset(name, tuple(train), tuple(test))


def read_junctions(folder: str | Path, case: Case) -> tuple[np.ndarray, np.ndarray]:
    """The bifurcations and the crossings of a DRIVE case, each (N, 2) as 0-based (y, x)."""
    path = _Layout("DRIVE's junction points", Path(folder), Path()).one(f"{case.name}_JunctionsPos.mat")
    try:
        fields = loadmat(path)
        bifurcations, crossings = (fields[key].astype(int).reshape(-1, 2) - 1 for key in ("BiffPos", "CrossPos"))
    except (KeyError, ValueError, OSError, MatReadError) as error:
        raise InputError(f"{path}: is not a MATLAB file with BiffPos and CrossPos; fetch it again.") from error
    return bifurcations, crossings
