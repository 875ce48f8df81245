"""A cohort as a MONAI dataset."""

from collections.abc import Callable
from functools import partial
from typing import Any

from monai.data import Dataset

from vesselflow.cohort import Cohort
from vesselflow.cohort.ledger import LEDGER
from vesselflow.inputs import find_inputs, sample_picture, sample_volume
from vesselflow.io.search import as_list
from vesselflow.options import as_outputs, as_path, as_switch, optional


class CohortDataset(Dataset):
    """One item for each input, with its region and the name that its outputs get in `output_dir`.

    Args:
        data: a file, folder or glob, or a list of them. None is the built-in sample of `spatial_dims`.
        stack: whether a folder of slices is one volume.
        roi: the regions to keep to, paired with the inputs by name.
        labels: files that lie among the inputs but are no images.
    """

    def __init__(
        self,
        data: Any,
        output_dir: Any,
        transform: Callable | None = None,
        outputs: Any = "mask",
        stack: Any = False,
        roi: Any = None,
        labels: Any = None,
        spatial_dims: int = 2,
    ) -> None:
        folder, stack, roi = as_path(output_dir), as_switch("stack", stack), optional(roi)
        sample = sample_picture if spatial_dims == 2 else partial(sample_volume, folder / LEDGER)
        aside = as_list(roi) + as_list(labels)
        sources = find_inputs(data, stack=stack, exclude=aside, sample=sample)
        self.cohort = Cohort("segment", sources, folder, as_outputs(outputs), regions=roi, stack=stack, aside=aside)
        items = [{"image": case.source, "region": case.region, "name": case.name} for case in self.cohort.cases]
        super().__init__(items, transform)
