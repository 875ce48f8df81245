"""A MONAI Deploy application: from one DICOM series to a DICOM SEG of its vessels."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from monai.deploy.conditions import CountCondition
from monai.deploy.core import AppContext, Application, Image, IOType, Operator, OperatorSpec
from monai.deploy.core.domain.dicom_series import DICOMSeries
from monai.deploy.core.domain.dicom_series_selection import SelectedSeries, StudySelectedSeries
from monai.deploy.core.domain.dicom_study import DICOMStudy
from monai.deploy.operators.dicom_seg_writer_operator import DICOMSegmentationWriterOperator, SegmentDescription
from monai.deploy.operators.dicom_utils import ModelInfo
from monai.deploy.operators.monai_bundle_inference_operator import IOMapping, MonaiBundleInferenceOperator
from pydicom import Dataset, dcmread
from pydicom.sr.codedict import codes

from scripts.hosts.release import write_bundle
from vesselflow import __version__
from vesselflow.bundle import unwrapped
from vesselflow.errors import InputError
from vesselflow.io import Scan, atomic_path, find_sources, read
from vesselflow.io.geometry import LPS_TO_RAS

SERIES = "study_selected_series_list"
# A SEG has to hold these, if only empty. Anonymisers often remove them.
COPIED = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
)


def read_series(folder: Path) -> tuple[Scan, list[Dataset]]:
    """The volume as the command line reads it, and the header of each of its slices in turn.

    The SDK's own reader swaps the two pixel spacings, and passes over a missing slice or a second series.
    """
    source, *others = find_sources(folder)
    if others:
        raise InputError(f"{folder}: holds {len(others) + 1} images; give a folder with one DICOM series")
    scan = read(source)
    if source.kind != "dicom" or len(source.paths) < 2 or scan.array.ndim != 4 or len(scan.array) != 1:
        raise InputError(f"{source.label}: is no grey DICOM series with a file for each slice; use vesselflow segment")
    headers = [dcmread(path, stop_before_pixels=True, force=True) for path in source.paths]
    for header in headers:
        header.update({name: "" for name in COPIED if name not in header})
    positions = np.array([header.ImagePositionPatient for header in headers], dtype=float)
    step, origin = (LPS_TO_RAS @ scan.geometry.affine)[:3, 2:].T
    distances = (np.linalg.norm(positions - origin - k * step, axis=1) for k in range(scan.geometry.shape[0]))
    return scan, [headers[distance.argmin()] for distance in distances]


class SeriesOperator(Operator):
    """Emits a series in the two forms that the SDK's operators take."""

    def __init__(self, fragment: Application, *args: Any, scan: Scan, slices: list[Dataset], **kwargs: Any) -> None:
        self.scan, self.slices = scan, slices
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("image")
        spec.output(SERIES)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        series = DICOMSeries(self.slices[0].SeriesInstanceUID)
        for header in self.slices:
            series.add_sop_instance(header)
        selected = StudySelectedSeries(DICOMStudy(self.slices[0].StudyInstanceUID))
        selected.add_selected_series(SelectedSeries("vessels", series, None))
        meta = {"affine": self.scan.geometry.affine, "original_channel_dim": "no_channel"}
        op_output.emit(Image(self.scan.array[0].T, meta), "image")
        op_output.emit([selected], SERIES)


class VesselApplication(Application):
    def __init__(self, scan: Scan, slices: list[Dataset], bundle: Path, out: Path) -> None:
        self.scan, self.slices, self.bundle, self.out = scan, slices, bundle, out
        super().__init__([sys.argv[0]])

    def compose(self) -> None:
        source = SeriesOperator(self, CountCondition(self, 1), scan=self.scan, slices=self.slices, name="series")
        context = AppContext({})
        context.models = None  # any found in the working directory would take the bundle's place
        inference = MonaiBundleInferenceOperator(
            self,
            app_context=context,
            bundle_path=self.bundle,
            input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
            output_mapping=[IOMapping("pred", Image, IOType.IN_MEMORY)],
            name="inference",
        )
        writer = DICOMSegmentationWriterOperator(
            self,
            segment_descriptions=[
                SegmentDescription(
                    "vessel", codes.SCT.AnatomicalStructure, codes.SCT.BloodVessel, "vesselflow", __version__
                )
            ],
            output_folder=self.out,
            model_info=ModelInfo("The vesselflow contributors", "vesselflow", __version__),
            custom_tags={"SeriesDescription": "vesselflow: for research, not for diagnosis"},
            name="writer",
        )
        self.add_flow(source, inference, {("image", "image")})
        self.add_flow(source, writer, {(SERIES, SERIES)})
        self.add_flow(inference, writer, {("pred", "seg_image")})


def segment_series(series: Path, out: Path, weights: Path | None = None) -> Path:
    scan, slices = read_series(series)
    with tempfile.TemporaryDirectory() as scratch, unwrapped():
        VesselApplication(scan, slices, write_bundle(Path(scratch), 3, weights), Path(scratch, "seg")).run()
        (written,) = Path(scratch, "seg").iterdir()
        with atomic_path(out / written.name) as partial:
            shutil.copyfile(written, partial)
    return out / written.name


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", type=Path, help="a folder with one DICOM series")
    parser.add_argument("--out", type=Path, required=True, help="the folder that gets the SEG")
    parser.add_argument("--weights", type=Path, help="a 3D model.pt from training; else the shipped one")
    try:
        print(segment_series(**vars(parser.parse_args())))
    except InputError as error:
        sys.exit(f"vesselflow: error: {error}")
