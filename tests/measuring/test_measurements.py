"""Units, regions, files and refusals."""

import subprocess
import sys

import networkx
import numpy as np
import pytest

from scripts.score_measuring import TUBETK_SPACING, junction_counts, matches, tubetk
from vesselflow.errors import InputError
from vesselflow.io import read_table
from vesselflow.measuring import measure, write_measurements


@pytest.fixture(scope="module")
def ladder():
    """Two rails and three rungs, 3 wide, in the left half of a picture, and one bar in the right half."""
    mask = np.zeros((100, 200), bool)
    mask[10:90, 20:23] = mask[10:90, 60:63] = mask[10:90, 150:155] = True
    mask[29:32, 20:63] = mask[49:52, 20:63] = mask[69:72, 20:63] = True
    return mask


def test_lengths_follow_the_spacing_and_shape_does_not(ladder):
    plain, fine, coarse = measure(ladder), measure(ladder, (6, 6), "um"), measure(ladder, (12, 12), "um")
    assert [result.summary["unit"] for result in (plain, fine)] == ["px", "um"]
    powers = {"length": 1, "calibre_mean": 1, "area": 2, "length_density": -1}
    for name in set(plain.summary) - {"unit"}:
        assert coarse.summary[name] == pytest.approx(fine.summary[name] * 2 ** powers.get(name, 0)), name
        assert fine.summary[name] == pytest.approx(plain.summary[name] * 6 ** powers.get(name, 0)), name
    assert coarse.segments["length"] == pytest.approx(2 * fine.segments["length"])
    assert coarse.segments["tortuosity"] == pytest.approx(fine.segments["tortuosity"])
    assert coarse.segments["area"].sum() == pytest.approx(ladder.sum() * 144)


def test_each_region_gets_its_own_figures(ladder):
    regions = np.zeros(ladder.shape, np.uint16)
    regions[:, :100], regions[:50, 140:], regions[:, 120:130] = 7, 300, 2
    result = measure(ladder, (2, 2), regions=regions)
    table = {name: column.tolist() for name, column in result.regions.items()}
    assert table["region"] == [2, 7, 300]
    assert table["region_area"] == [4000, 40000, 12000]
    assert table["length"] == pytest.approx([0, 2 * 280, 2 * 40], rel=0.03)
    assert table["calibre_mean"] == pytest.approx([0, 6, 10], rel=0.03)
    assert table["density"] == pytest.approx([0, ladder[:, :100].mean(), 200 / 3000])
    assert (table["bifurcations"], table["ends"]) == ([0, 6, 0], [0, 4, 1])
    assert (table["loops"], table["components"]) == ([0, 2, 0], [0, 1, 1])
    assert (result.segments["region"] == 7).sum() == 11


def test_the_fractal_dimension_is_one_for_a_line_and_two_for_a_mesh(draw):
    line = draw((300, 300), [((40, 10), (200, 290), 2)])
    rows, columns = np.ogrid[:301, :301]
    assert measure(line).summary["fractal_dimension"] == pytest.approx(1, abs=0.08)
    assert measure((rows % 4 == 0) | (columns % 4 == 0)).summary["fractal_dimension"] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("shape", [(20, 30), (5, 20, 30)])
def test_an_empty_mask_gives_zeros_and_headers(tmp_path, shape):
    result = measure(np.zeros(shape, np.uint8), regions=np.ones(shape, int))
    assert set(result.summary.values()) == {"px", 0}
    assert result.regions["length"].tolist() == [0] and not result.radius_map().any()
    assert len(write_measurements(tmp_path, "a", result)) == 5
    assert b"SPACE=LPS" in (tmp_path / "a_centrelines.vtk").read_bytes()
    assert "tortuosity" in (tmp_path / "a_segments.csv").read_text()
    assert len(networkx.read_graphml(tmp_path / "a_graph.graphml")) == 0


def test_the_type_and_layout_of_a_mask_do_not_matter(ladder):
    as_pillow_gives_it = (ladder * np.uint8(255)).view(bool)
    for mask in (ladder * np.uint8(255), ladder.astype(float), np.asfortranarray(ladder), as_pillow_gives_it):
        assert measure(mask).summary == measure(ladder).summary


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"mask": np.arange(100).reshape(10, 10)}, "threshold or segment"),
        ({"mask": np.full((10, 10), np.nan)}, "threshold or segment"),
        ({"mask": np.ones(10)}, "shape"),
        ({"mask": np.ones((600, 600))}, "inverted"),
        ({"spacing": (1, 0)}, "positive"),
        ({"spacing": (1, 1, 1)}, "one for each axis"),
        ({"regions": np.ones((3, 3))}, "same grid"),
        ({"regions": np.full((10, 10), 0.5)}, "whole numbers"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        measure(**{"mask": np.eye(10)} | arguments)


def test_graphml_and_tables_read_back_with_equal_counts(tmp_path, ladder):
    mask = ladder.copy()
    mask[40:60, 152:180] = True
    mask[43:57, 155:177] = False  # a loop of two segments between the same two nodes
    result = measure(mask, (0.5, 0.5))
    write_measurements(tmp_path, "a b", result)
    graph = networkx.read_graphml(tmp_path / "a b_graph.graphml")
    segments, nodes = read_table(tmp_path / "a b_segments.csv"), read_table(tmp_path / "a b_nodes.csv")
    assert graph.number_of_edges() == len(segments) == result.summary["segments"] == 15
    assert dict(graph.nodes(data="kind")) == {row["node"]: row["kind"] for row in nodes}
    assert dict(graph.degree) == {row["node"]: int(row["degree"]) for row in nodes}
    assert graph.size("length") == pytest.approx(sum(float(row["length"]) for row in segments))
    assert graph.size("length") == pytest.approx(result.summary["length"])


def test_polydata_lies_on_the_vessel_in_world_coordinates(tmp_path):
    mask = np.zeros((12, 20, 60), bool)
    mask[4:7, 10:15, 5:55] = True
    affine = np.array([[0, -0.5, 0, 10], [0.3, 0, -1.6, 20], [0.4, 0, 1.2, -30], [0, 0, 0, 1]])
    result = measure(mask, (2, 0.5, 0.5), "mm", affine)
    data = write_measurements(tmp_path, "a", result)[-1].read_bytes()

    def values(header, dtype, count):
        return np.frombuffer(data, dtype, count, data.index(header.encode()) + len(header))

    count = len(result.centrelines["x"])
    points = values(f"POINTS {count} double\n", ">f8", 3 * count).reshape(-1, 3)
    indices = (np.linalg.inv(affine) @ np.c_[points, np.ones(count)].T)[:3]
    assert b"SPACE=RAS" in data.splitlines()[1]
    assert indices[1] == pytest.approx(12, abs=0.05) and indices[2] == pytest.approx(5, abs=0.05)
    assert np.ptp(indices[0]) == pytest.approx(50, abs=3)
    assert values(f"LINES 1 {count + 1}\n", ">i4", count + 1).tolist() == [count, *range(count)]
    radius = values("radius float\nLOOKUP_TABLE default\n", ">f4", count)
    assert radius == pytest.approx(np.sqrt(6 * 2.5 / np.pi), rel=0.03)


def test_measuring_and_reporting_need_no_torch():
    code = "import sys, vesselflow.measuring, vesselflow.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_marked_junction_is_matched_once_and_only_nearby():
    assert matches(np.array([[0, 0], [0, 4], [50, 50]]), np.array([[0, 2], [50, 56]])).tolist() == [1, 3, 2]


def test_junctions_of_traced_retinas_match_the_marked_ones(real_data):
    masks = sorted(real_data("DRIVE").glob("training/1st_manual/*.gif"))
    matched, found, marked = junction_counts(masks, real_data("DRIVE_junctions"))[0]
    assert 2 * matched / (found + marked) > 0.84


def test_the_length_of_a_brain_s_arteries_is_within_a_tenth(real_data):
    mask, length = tubetk(real_data("TubeTK").parent)
    assert measure(mask, TUBETK_SPACING).summary["length"] == pytest.approx(length, rel=0.1)
