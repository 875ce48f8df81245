import numpy as np
import pytest
from scipy import ndimage

from scripts.experiments import against_filters, bifurcations, junctions, transfer
from vesselflow.drawing import Studio


def test_filters_and_networks_under_both_protocols(trial, table):
    methods = ["sato", "flow", "default"]
    against_filters.main([*trial, "--sets", "STARE", "VascuSynth", "--default", "shipped", "--methods", *methods])
    for name in ("standard_STARE", "paper_STARE", "standard_VascuSynth"):
        rows = table(f"filters_{name}")
        assert [row["method"] for row in rows] == methods
        assert float(rows[0]["Dice"]) > 0.6
    assert [row["paper's Dice"] for row in table("filters_paper_STARE")] == ["0.58", "0.68", ""]
    assert len(table("filters_targets")) == 5


def test_tubetk_and_vessel12_from_training_to_table(trial, table, tubetk_folder, vessel12_folder):
    folders = ["--tubetk", str(tubetk_folder), "--vessel12", str(vessel12_folder)]
    against_filters.main([*trial, "--steps-per-epoch", "1", "--sets", *folders, "--methods", "sato", "flow", "default"])
    tubes, points = table("filters_paper_TubeTK"), table("filters_paper_VESSEL12")
    assert [row["paper's Dice"] for row in tubes] == ["0.15", "0.59", ""]
    assert [row["paper's Sens"] for row in points] == ["0.74", "0.99", ""]
    assert float(tubes[0]["Dice"]) > 0.8
    assert (float(points[0]["Sens"]), float(points[0]["Spec"])) == (0.75, 1)  # One vessel point is outside the lungs.


def test_every_pretext_task_transfers_with_nothing_drawn(trial, table, runs_folder, monkeypatch):
    monkeypatch.delattr(Studio, "__init__")
    arms = ["flow", *transfer.PRETEXT_TASKS]
    budget = ["--labels", "2", "--seeds", "0", "--steps", "4", "--validate-every", "2"]
    transfer.main([*trial, "--arms", *arms, *budget])
    assert [row["pretraining"] for row in table("transfer_2")] == [*arms, "none"]
    assert [row["step"] for row in table("transfer_curves")] == ["2", "4"] * 6
    assert len({path.read_bytes() for path in runs_folder.glob("weights/STARE-2-labels*/model.pt")}) == 6
    assert (runs_folder / "tables" / "transfer.png").read_bytes().startswith(b"\x89PNG")


def test_transfer_is_judged_on_the_mean_curves():
    curves = {
        "default": np.array([[0.6, 0.8, 0.8, 0.9], [0.6, 0.62, 0.8, 0.7]]),
        "flow": np.array([[0.1, 0.2, 0.3, 0.4]] * 2),
        "none": np.array([[0.1, 0.5, 0.6, 0.7]] * 2),
    }
    default, flow, _ = transfer.summarise(curves, np.array([10, 20, 30, 40]))
    figures = ("steps to reach none's final Dice", "in at most half the steps", "ends above every rival")
    assert [default[name] for name in figures] == [20, True, True]
    assert [flow[name] for name in figures] == ["never", False, False]


def test_bifurcations_with_each_term_left_out(trial, table):
    bifurcations.main([*trial, "--seeds", "0", "--filters", "sato", "--junctions", "1", "--dims", "2"])
    accuracy = {row["method"]: float(row["accuracy"]) for row in table("bifurcations_boxes")}
    assert accuracy["sato"] > 0.8
    assert [float(row["gain in accuracy"]) for row in table("bifurcations_gains")] == pytest.approx(
        [accuracy["flow"] - accuracy[arm] for arm in bifurcations.ARMS if arm != "flow"]
    )
    assert accuracy["flow without Eq. 3"] != accuracy["flow with Eq. 3 in V(p) only"]
    assert len({row["b1, b2 of the head alone"] for row in table("bifurcations_angles")}) == 3


def test_a_gain_must_exceed_the_range_of_the_seeds():
    scores = {"flow": (0.90, 0.92), "clearly worse": (0.85, 0.86), "within the range": (0.89, 0.90)}
    rows = bifurcations.gains({arm: [{"accuracy": value} for value in values] for arm, values in scores.items()})
    assert [row["gain exceeds it"] for row in rows] == [True, False]


def test_boxes_are_cut_at_the_border():
    assert bifurcations.boxes(np.array([[0, 0], [10, 20]]), (30, 30), 2).sum() == 9 + 25


@pytest.mark.parametrize("dims", [2, 3])
def test_a_drawn_junction_lies_along_its_limbs(dims):
    image, limbs = junctions.draw_junction(np.random.default_rng(0), dims)
    along, against = (ndimage.map_coordinates(image, (len(image) // 2 + far * limbs).T, order=1) for far in (18, -18))
    assert along.min() > 0.7
    assert against.max() < 0.3


def test_angles_do_not_depend_on_the_order_of_the_branches():
    assert junctions.mismatch(np.array([[0, 1], [0.5**0.5] * 2]), np.eye(2)) == pytest.approx(22.5)
