import csv
import re

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vesselflow import io
from vesselflow.errors import InputError


def test_maps_of_a_picture_are_float_tiff_and_its_mask_remembers_the_spacing(tmp_path, grey):
    geometry = io.Scan.from_array(grey, (6, 12), "um").geometry
    scores = np.float32(grey / 999)
    assert np.array_equal(Image.open(io.write_map(tmp_path, "a", "vesselness", scores, geometry)), scores)
    field = np.stack([scores, -scores])
    assert np.array_equal(tifffile.imread(io.write_map(tmp_path, "a", "direction", field, geometry)), field)
    read = io.read_mask(io.write_mask(tmp_path, "a", grey > 100, geometry)).geometry
    assert (read.spacing, read.unit) == ((6, 12), "um")
    with pytest.raises(ValueError, match="not on the grid"):
        io.write_mask(tmp_path, "a", grey.T > 100, geometry)


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), io.atomic_path(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    with pytest.raises(InputError, match="cannot be written"):
        io.write_table(path / "b.csv", [])


def test_numbers_stay_numbers(tmp_path):
    path = io.write_table(tmp_path / "a.csv", [{"a": -1.5, "b": np.float32(0.1)}, {"a": "-2e3", "b": np.nan, "c": "é"}])
    assert path.read_text("utf-8").splitlines() == ["a,b,c", "-1.5,0.1,", "-2e3,,é"]


@given(st.lists(st.text("=+-@';\t\r\n \",aé", max_size=8), min_size=40, max_size=40))
def test_text_never_starts_a_formula_and_comes_back_unchanged(tmp_path_factory, texts):
    rows = [{"=input": text, "n": "1"} for text in texts]
    path = io.write_table(tmp_path_factory.mktemp("table") / "a.csv", rows)
    assert io.read_table(path) == rows
    with path.open(encoding="utf-8", newline="") as file:
        assert not any(re.search(r"^\s*[-=+@]|[;\t\r\n][-=+@]", line[0]) for line in csv.reader(file))
