"""What a run learns from, and what each option changes."""

import io
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vesselflow
from vesselflow.cli import main
from vesselflow.errors import InputError
from vesselflow.networks import load_network
from vesselflow.training import Course, StagedTrainer

VOLUME = (20, 24, 28)


@pytest.fixture
def steps(monkeypatch):
    """What each step of the runs in a test was given."""
    seen, iteration = [], StagedTrainer._iteration

    def watched(self, engine, lesson):
        stage = self.course.round_at(engine.state.iteration - 1).stage
        seen.append({"shape": tuple(lesson.image.shape), "rate": self.optimizer.param_groups[0]["lr"], "stage": stage})
        return iteration(self, engine, lesson)

    monkeypatch.setattr(StagedTrainer, "_iteration", watched)
    return seen


@pytest.mark.parametrize("method", ["flow", "mask"])
def test_a_short_run_from_scratch_raises_dice(images, train, dice, method):
    *_, (unseen, truth) = images(4, (80, 80))
    options = {"dataset_dir": "in/case_[0-2].png", "start_from": "none", "method": method, "epochs": 1}
    train("before", steps_per_epoch=1, learning_rate=1e-9, **options)
    train("after", steps_per_epoch=200, batch_size=4, **options)  # with fewer, the seed and rounding decide
    before, after = (dice(vesselflow.segment(unseen, weights=run).mask, truth) for run in ("before", "after"))
    assert after > max(0.75, before + 0.02), f"Dice went from {before:.3f} to {after:.3f}"


def test_the_seed_decides_the_weights(images, train, differing):
    images()
    first = train("a", start_from="none", seed=3)
    torch.manual_seed(99)
    assert differing(first, train("b", start_from="none", seed=3)) == []
    assert "field_head.weight" in differing(first, train("c", start_from="none", seed=4))


@pytest.mark.parametrize("shape", [(12, 9), (1, 40), (3, 40, 44), (10, 40, 44), (6, 5, 7)])
def test_a_single_tiny_image_or_thin_stack_is_enough(images, train, shape):
    ((path, _),) = images(1, shape)
    train(start_from="none", patch_size=16)
    assert np.isfinite(vesselflow.segment(path, weights="run").vesselness).all()


def test_blank_images_and_names_that_clash_are_trained_on(images, train, rows):
    images(1)
    Image.new("L", (40, 40), 7).save("in/case_0.tif")
    Image.fromarray(np.full((40, 40), np.nan, np.float32)).save("in/unknown.tif")
    train(start_from="none")
    assert [(row["status"], row["message"]) for row in rows()] == [("ok", "")] * 3


def test_a_run_starts_from_the_weights_named(images, train, weights, root, steps):
    images()

    def near(a, b):
        return torch.allclose(a["field_head.weight"], b["field_head.weight"], atol=1e-6)

    shipped = weights(root / "models/model.pt")
    assert near(train("default", learning_rate=1e-9), shipped)
    assert not near(train("scratch", learning_rate=1e-9, start_from="none"), shipped)
    flow = train("flow", learning_rate=1e-9, method="flow", seed=5, threshold_labels="labels")
    assert not near(flow, shipped) and flow["fitted_threshold"].isfinite()

    assert near(again := train("again", learning_rate=1e-9, start_from="flow/model.pt"), flow)
    assert load_network("again/model.pt").get_method() == "flow" and again["fitted_threshold"].isnan()
    assert near(train("mask", learning_rate=1e-9, start_from="flow", method="mask"), flow)
    assert load_network("mask/model.pt").get_method() == "mask" and steps[-1]["stage"].loss == "mask"
    with pytest.raises(InputError, match=r"the image is 2D but the weights .* are 3D"):
        train(start_from=root / "models/model_3d.pt")
    with pytest.raises(InputError, match=r"absent.pt: no such"):
        train(start_from="absent.pt")


@pytest.mark.parametrize("method, score", [("flow", "vesselness"), ("mask", "probability")])
def test_labels_for_the_threshold_change_nothing_else(images, train, differing, dice, rows, method, score):
    cases = images()
    plain = train("plain", method=method)
    for label in Path("labels").iterdir():  # beside the images, where they must not be taken for more of them
        shutil.copy(label, f"in/{label.stem}_truth.png")
    fitted = train(method=method, threshold_labels="in/*_truth.png")
    assert differing(plain, fitted) == ["fitted_threshold"] and len(rows()) == 2

    results = [vesselflow.segment(path, weights="run", outputs=score) for path, _ in cases]
    assert results[0].choices["threshold"] == float(fitted["fitted_threshold"])
    maps = [(getattr(result, score), truth) for result, (_, truth) in zip(results, cases)]
    cuts = np.quantile(maps[0][0], np.linspace(0.5, 0.99, 60))
    best = max(np.mean([dice(values > cut, truth) for values, truth in maps]) for cut in cuts)
    assert np.mean([dice(result.mask, truth) for result, (_, truth) in zip(results, cases)]) >= best - 0.002


def test_labels_for_the_threshold_that_cannot_fit_are_refused_before_training(images, train, steps):
    images(1)
    Image.new("L", (30, 30)).save("labels/case_0.png")
    with pytest.raises(InputError, match=r"case_0.png: is 30 x 30 but its image is 64 x 56"):
        train(threshold_labels="labels")
    assert not steps


@pytest.mark.parametrize("shape", [(56, 64), VOLUME])
def test_fine_tuning_learns_the_labels_and_keeps_the_best_epoch(images, train, rows, dice, monkeypatch, shape):
    cases, lesson, shown = images(3, shape), Course.lesson, set()
    monkeypatch.setattr(Course, "lesson", lambda self, step: shown.update(self.images._pool) or lesson(self, step))
    side = 32 if len(shape) == 2 else 16
    train(label_dir="labels", start_from="none", epochs=4, steps_per_epoch=15, patch_size=side, learning_rate=0.01)
    scores = [float(row["dice"]) for row in rows("run/validation.csv")]
    path, truth = cases[-1]
    assert len(scores) == 4 and max(scores) > 0.7, scores
    assert dice(vesselflow.segment(path, weights="run").mask, truth) == pytest.approx(max(scores), abs=0.01)


def test_fine_tuning_ends_with_the_best_epoch_of_images_that_it_never_trains_on(
    images, train, weights, differing, monkeypatch
):
    images(3)
    Path("labels/case_2.png").write_text("damaged")  # the one that would have been held out
    scores, lesson, shown, after_first = iter([0.9, 0.2]), Course.lesson, set(), {}

    def watched(self, step):
        if step == 2:
            after_first.update(weights("run/latest.pt"))
        result = lesson(self, step)
        shown.update(self.images._pool)
        return result

    monkeypatch.setattr(Course, "lesson", watched)
    monkeypatch.setattr("vesselflow.training.supervision.dice", lambda *_: next(scores))
    with pytest.raises(InputError, match=r"labels/case_2.png.*1 of 3 cases failed"):
        train(label_dir="labels")
    assert len(shown) == 1 and differing(weights("run/model.pt"), after_first) == []


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"epocs": 3}, "--epocs is not an option.*did you mean epochs"),
        ({"method": "flwo"}, "did you mean flow"),
        ({"schedule": "linear"}, "schedule cannot be"),
        ({"epochs": 0}, "epochs cannot be"),
        ({"seed": -1}, "seed cannot be"),
        ({"learning_rate": "fast"}, "learning_rate cannot be"),
        ({"patch_size": 4}, "patch_size cannot be"),
        ({"patch_size": 100_000}, "do not fit in memory"),
        ({"vessel_share": 12}, "vessel_share cannot be"),
        ({"label_dir": "labels", "method": "flow"}, "use --fit-threshold"),
        ({"label_dir": "labels", "overlay": "none"}, "needs configs/finetune.json"),
        ({"overlay": "finetune.json"}, "needs labels"),
        ({"output_dir": "in/case_0.png"}, "is a file"),
    ],
    ids=str,
)
def test_a_wrong_option_is_named(images, train, options, cause):
    images(1)
    with pytest.raises(InputError, match=cause):
        train(**options)
    assert not list(Path().rglob("*.pt"))


def test_what_was_read_off_the_images_is_recorded_and_can_be_overridden(images, train, rows):
    images()
    train(vessel_contrast=7, polarity="dark", spacing=0.5, unit="um")
    for row in rows():
        assert (row["polarity"], row["unit"], float(row["vessel_contrast"])) == ("dark", "um", 7)
        assert 0 < float(row["vessel_share"]) < 1
    (run,) = json.loads(Path("run/runs.json").read_text())
    assert run["settings"]["vessel_contrast"] == 7 and run["versions"]["torch"]


@pytest.mark.parametrize(
    "shape, recipe, batch",
    [
        ((56, 64), {"learning_rate": 0.001, "batch_size": 4, "patch_size": "whole"}, (4, 1, 64, 64)),
        (VOLUME, {"learning_rate": 0.0003, "batch_size": 1, "patch_size": 64}, (1, 1, 64, 64, 64)),
    ],
)
def test_the_recipe_of_the_paper_is_reachable(images, train, steps, shape, recipe, batch):
    images(2, shape)
    train(method="flow", schedule="constant", epochs=1, **recipe, **{"optimizer#_target_": "torch.optim.Adam"})
    assert {(s["shape"], s["rate"], s["stage"].loss) for s in steps} == {(batch, recipe["learning_rate"], "flow")}


def test_a_config_can_replace_the_profile_of_the_template(images, train, differing):
    images()
    usual, same, hollow = (
        train(name, method="flow", **overrides)
        for name, overrides in {
            "usual": {"template#profile": [1, 1, -1, -1]},
            "same": {"template#profile": [5, 5, 1, 1]},
            "hollow": {"template#profile": [-1, -1, 1, -1]},
        }.items()
    )
    assert differing(usual, same) == [] and "field_head.weight" in differing(usual, hollow)


@pytest.mark.parametrize("shape, side", [((56, 64), 32), (VOLUME, 16)])
def test_tensorboard_gets_each_term_and_a_picture(images, train, capsys, shape, side):
    images(1, shape)
    train("flow", method="flow", patch_size=side, continuity_weight=0.5, bifurcation_weight=0.25)
    train("mask", patch_size=side, epochs=1)
    assert "4/4" in capsys.readouterr().err
    flow, mask = (EventAccumulator(f"{run}/tensorboard").Reload() for run in ("flow", "mask"))
    assert [event.step for event in flow.Scalars("loss/flow")] == [2, 4]
    last = {tag.removeprefix("loss/"): flow.Scalars(tag)[-1].value for tag in flow.Tags()["scalars"]}
    assert last["flow"] == pytest.approx(last["profile"] + last["continuity"] / 2 + last["bifurcation"] / 4, abs=1e-5)
    assert all(math.isfinite(mask.Scalars(f"loss/{name}")[0].value) for name in ("cross_entropy", "dice", "fields"))
    picture = np.array(Image.open(io.BytesIO(flow.Images("flow")[-1].encoded_image_string)))
    assert picture.shape == (side, 5 * side, 3) and all(np.ptp(panel) for panel in np.hsplit(picture, 5)[:4])


def test_the_command_line_gives_the_weights_of_the_config(images, train, weights, differing, monkeypatch):
    images()
    monkeypatch.setattr("logging.config.fileConfig", lambda *_, **__: None)
    line = "train in --out typed --from none --seed 2 --epochs 1 --steps-per-epoch 1 --labels labels --device cpu"
    assert main([*line.split(), "--fit-threshold", "labels"]) == 0
    options = {"label_dir": "labels", "threshold_labels": "labels", "batch_size": None, "patch_size": None}
    configured = train(start_from="none", seed=2, epochs=1, steps_per_epoch=1, **options)
    assert differing(weights("typed/model.pt"), configured) == []
    assert main(line.split()) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", [(56, 64), VOLUME])
@pytest.mark.parametrize("labels", ["threshold_labels", "label_dir"])
def test_weights_trained_on_a_gpu_run_on_a_cpu(images, train, shape, labels):
    path, _ = images(2, shape)[0]
    train(device="cuda", start_from="none", epochs=6, **{labels: "labels"})
    assert json.loads(Path("run/runs.json").read_text())[0]["device"].startswith("cuda")
    assert np.isfinite(vesselflow.segment(path, weights="run", device="cpu").vesselness).all()
