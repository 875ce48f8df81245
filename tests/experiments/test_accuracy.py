import shutil
from pathlib import Path

import numpy as np
import pytest

import vesselflow
from scripts import accuracy, train_shipped
from scripts.experiments import runs
from scripts.experiments.datasets import load
from vesselflow.evaluation import dice
from vesselflow.io import read_mask, read_table
from vesselflow.networks import load_network


def test_the_printed_dice_is_that_of_the_masks_written(trial, table, drawn_sets, capsys):
    accuracy.main([*trial, "--way", "shipped", "--sets", "DRIVE"])
    printed = capsys.readouterr().out
    masks, scores = Path(printed.splitlines()[0].partition(" are in ")[2]), []
    for case in load("DRIVE", drawn_sets / "DRIVE").test[:2]:
        sample = case.read()
        scores.append(dice(read_mask(masks / f"{case.name}_mask.png").array[0], sample.truth, sample.region))
    (row,) = table("accuracy_shipped")
    assert float(row["Dice"]) == pytest.approx(np.mean(scores), abs=1e-3)
    assert np.mean(scores) > 0.5
    assert float(row["second observer's Dice"]) == 1
    assert f"| DRIVE | label-free | {float(row['Dice']):.3f} |" in printed


def test_float32_is_scored_apart_and_with_no_reduced_precision(trial, table, monkeypatch):
    arguments, asked, segment = [*trial, "--way", "shipped", "--sets", "STARE"], [], vesselflow.segment
    accuracy.main(arguments)

    def noted(*given, float32, **named):
        asked.append(float32)
        return segment(*given, float32=float32, **named)

    monkeypatch.setattr(vesselflow, "segment", noted)
    accuracy.main([*arguments, "--float32"])
    assert set(asked) == {True}
    (usual,), (exact,) = table("accuracy_shipped"), table("accuracy_shipped_float32")
    assert float(exact["Dice"]) == pytest.approx(float(usual["Dice"]), abs=0.003)


def test_stages_are_scored_and_nothing_is_done_twice(trial, table, runs_folder):
    def written():
        return {path: path.stat().st_mtime_ns for path in runs_folder.rglob("*") if path.suffix in (".pt", ".json")}

    arguments = [*trial, "--steps-per-epoch", "12", "--way", "scratch", "--stages"]
    accuracy.main(arguments)
    rows, before = table("accuracy_scratch"), written()
    assert [(row["after stage"], row["threshold"]) for row in rows[:2]] == [
        ("1 flow", "fitted"),
        ("1 flow", "label-free"),
    ]
    assert rows[-1]["after stage"] == ""
    accuracy.main(arguments)
    assert (table("accuracy_scratch"), written()) == (rows, before)


def test_scores_follow_the_content_of_the_weights(tmp_path):
    store, weights = runs.Runs(tmp_path, tmp_path), tmp_path / "model.pt"
    weights.write_text("first")
    assert store.remember("score", weights, weights.read_text) == "first"
    assert store.remember("score", shutil.copyfile(weights, tmp_path / "copy.pt"), lambda: "again") == "first"
    assert runs.Runs(tmp_path, tmp_path, rescore=True).remember("score", weights, lambda: "again") == "again"
    weights.write_text("second")
    assert store.remember("score", weights, weights.read_text) == "second"


def test_shipped_training_knows_each_spacing_and_installs_on_request(drawn_sets, tmp_path, monkeypatch):
    installed, run = tmp_path / "installed.pt", tmp_path / "run"
    monkeypatch.setattr(train_shipped, "shipped_weights", lambda dims: installed)
    arguments = [str(drawn_sets), "--dims", "3", "--out", str(run), "--epochs", "1", "--steps-per-epoch", "1"]
    train_shipped.main(arguments)
    assert not installed.exists()
    spacing = {row["name"]: row["spacing"] for row in read_table(run / "summary.csv")}
    assert (spacing["burgess2014_fine"], spacing["burgess2014_lowerRes"]) == ("0.994 0.994 5", "1.59 1.59 5")
    train_shipped.main([*arguments, "--install"])
    assert installed.read_bytes() == (run / "model.pt").read_bytes()
    assert load_network(installed).spatial_dims == 3
