"""Interruptions, divergence, bad files and folders that do not fit in memory."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
import torch

from vesselflow.errors import InputError
from vesselflow.networks import load_network
from vesselflow.training import Course, StageLoss, TrainingImages, course
from vesselflow.training import images as pool


class Killed(BaseException):
    pass


@pytest.fixture
def killed(train, monkeypatch):
    """A run that dies just before a step."""

    def killed(step, out="run", **overrides):
        lesson = Course.lesson

        def until(self, number):
            if number == step:
                raise Killed
            return lesson(self, number)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Course, "lesson", until)
            train(out, **overrides)

    return killed


def cut_short(path):
    """The header still reads, so the fault shows only once the image is drawn."""
    path.write_bytes(path.read_bytes()[:300])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "shape, options",
    [
        ((56, 64), {"start_from": "none"}),
        ((56, 64), {"method": "flow"}),
        ((56, 64), {"label_dir": "labels"}),
        ((20, 24, 28), {"patch_size": 16}),
    ],
    ids=["every stage", "flow", "labels", "3D"],
)
def test_a_run_killed_after_every_epoch_ends_as_an_uninterrupted_one(
    images, train, killed, differing, rows, monkeypatch, shape, options
):
    images(3, shape)
    monkeypatch.setattr(course, "RESTOCK", 3)
    monkeypatch.setattr(course, "REDRAW", 5)
    monkeypatch.setattr(pool, "POOL_PIXELS", 5000)
    epochs = 3 if len(shape) == 3 else 6
    options = options | {"epochs": epochs, "resume": True}
    whole = train("whole", **options)
    for epoch in range(epochs):
        killed(2 * epoch + 1, **options)
    assert differing(train(**options), whole) == []
    assert rows() == rows("whole/summary.csv")
    starts = [run["from_step"] for run in json.loads(Path("run/runs.json").read_text())]
    assert starts == [0, *range(0, 2 * epochs, 2)]


@pytest.mark.parametrize("options", [{"method": "flow", "threshold_labels": "labels"}, {"label_dir": "labels"}])
def test_a_kill_before_any_write_or_removal_can_be_resumed(images, train, differing, monkeypatch, options):
    images()
    options = options | {"epochs": 1}
    whole, struck = train("whole", **options), []

    def dying(operation, calls, fatal):
        def call(path, *args, **kwargs):
            target = Path(args[0] if operation is replace else path)
            if not target.name.startswith(".") and next(calls) == fatal:
                struck.append(f"{operation.__name__} {target.name}")
                raise Killed
            return operation(path, *args, **kwargs)

        return call

    replace, unlink = Path.replace, Path.unlink
    for fatal in itertools.count():
        with monkeypatch.context() as patch:
            calls = itertools.count()
            patch.setattr(Path, "replace", dying(replace, calls, fatal))
            patch.setattr(Path, "unlink", dying(unlink, calls, fatal))
            try:
                train(f"run{fatal}", **options)
                break
            except Killed:
                Path(f"run{fatal}/.vesselflow-partial-0.pt").touch()  # which a real kill would not have removed
        assert differing(train(f"run{fatal}", resume=True, **options), whole) == [], struck
        assert [path.name for path in Path(f"run{fatal}").glob("*.pt")] == ["model.pt"], struck
    assert {"replace checkpoint.pt", "replace summary.csv", "replace model.pt", "unlink checkpoint.pt"} <= set(struck)


def test_a_finished_run_is_never_touched(images, train):
    images()
    train(method="flow")
    before = contents("run")
    for resume in (False, True):
        with pytest.raises(InputError, match=r"model.pt: this run is finished"):
            train(method="flow", resume=resume)
    assert contents("run") == before


@pytest.mark.parametrize("name", ["summary.csv", "latest.pt", "model.pt", "checkpoint.pt"])
def test_other_files_under_our_names_are_kept(images, train, name):
    images()
    Path("run").mkdir()
    Path("run", name).write_text("mine")
    with pytest.raises(InputError, match=name):
        train(resume=True)
    assert contents("run") == {Path("run", name): b"mine"}


def test_an_interrupted_run_goes_on_only_as_it_began(images, train, killed, weights):
    images()
    killed(3, method="flow")
    before = contents("run")
    with pytest.raises(InputError, match="add --resume"):
        train(method="flow")
    for name, value in {"seed": 1, "epochs": 3, "polarity": "dark", "roi": "labels", "method": "mask"}.items():
        with pytest.raises(InputError, match=f"had other .*{name}"):
            train(resume=True, **{"method": "flow", name: value})
    with pytest.raises(InputError, match="had other inputs"):
        train(method="flow", resume=True, dataset_dir="in/case_0.png")
    assert contents("run") == before

    shutil.copy("run/latest.pt", "run/model.pt")
    with pytest.raises(InputError, match="finished"):
        train(method="flow", resume=True)
    torch.save(weights("run/checkpoint.pt") | {"format_version": 99}, "run/checkpoint.pt")
    with pytest.raises(InputError, match="format 99 needs a newer"):
        train(method="flow", resume=True)


def test_a_loss_that_is_not_finite_stops_the_run_with_good_weights_left(
    images, train, killed, weights, differing, monkeypatch
):
    images()
    killed(2, "good", method="flow")
    forward, calls = StageLoss.forward, itertools.count(1)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="not finite at step 4"):
        patch.setattr(StageLoss, "forward", lambda *args: forward(*args) * (torch.nan if next(calls) == 4 else 1))
        train(method="flow")
    assert not Path("run/model.pt").exists()
    assert differing(weights("run/latest.pt"), weights("good/latest.pt")) == []
    train(method="flow", resume=True, learning_rate=1e-4)  # as the message advises
    load_network("run/model.pt")


@pytest.mark.parametrize("rate", [1e12, 1e30])
def test_a_run_that_diverges_writes_no_model(images, train, rate):
    images()
    with pytest.raises(InputError, match="not finite"):
        train(method="flow", learning_rate=rate)
    assert not Path("run/model.pt").exists()


def test_a_folder_larger_than_the_pool_is_gone_through_a_few_at_a_time(images, train, rows, monkeypatch):
    images(8)
    monkeypatch.setattr(pool, "POOL_PIXELS", 2 * 56 * 64)
    monkeypatch.setattr(course, "REDRAW", 1)
    draw, draws = TrainingImages.draw, []

    def watched(self, rng):
        draws.append(draw(self, rng))
        assert len(self._pool) == len(draws[-1]) == 2
        return draws[-1]

    monkeypatch.setattr(TrainingImages, "draw", watched)
    train("brief", method="flow", epochs=1, steps_per_epoch=1)
    assert sum(row["message"].startswith("not read") for row in rows("brief/summary.csv")) == 6
    train(method="flow", epochs=1, steps_per_epoch=24)
    assert set().union(*draws[1:]) == set(range(8))
    assert all(row["polarity"] == "bright" and not row["message"] for row in rows())


def test_an_image_larger_than_the_pool_is_shown_in_windows(images, train, monkeypatch):
    images(1, (120, 130))
    monkeypatch.setattr(pool, "EXAMPLE_PIXELS", 3000)
    draw, shown = TrainingImages.draw, []
    monkeypatch.setattr(TrainingImages, "draw", lambda *args: shown.append(draw(*args)) or shown[-1])
    train()
    first, second = (drawn[0].image for drawn in shown[:2])
    assert 1500 < first.numel() <= 3000 and not first.equal(second)


def test_bad_files_neither_stop_the_run_nor_hide(images, train, rows):
    cut_short(images(3)[1][0])
    Path("in/empty.png").touch()
    Path("in/Thumbs.db").write_text("no image")
    with pytest.raises(InputError, match="2 of 4 cases failed"):
        train()
    load_network("run/model.pt")
    assert [row["status"] for row in rows()] == ["ok", "failed", "ok", "failed"]
    assert all(row["message"].startswith(row["input"]) for row in rows() if row["status"] == "failed")


def test_a_failure_is_remembered_across_a_kill(images, train, killed, rows, monkeypatch):
    cut_short(images()[0][0])
    killed(3, method="flow")
    shutil.copy("in/case_1.png", "in/case_0.png")  # as in a large folder, the rest of the run never meets the fault
    with pytest.raises(InputError, match=r"case_0.png.*1 of 2 cases failed"):
        train(method="flow", resume=True)


def test_a_folder_with_nothing_to_train_on_is_named(images, train):
    Path("in").mkdir()
    with pytest.raises(InputError, match=r"^in"):
        train()
    cut_short(images(1)[0][0])
    with pytest.raises(InputError, match=r"case_0.png"):
        train()
    images(1, (20, 24, 28), first=1)
    with pytest.raises(InputError, match=r"case_0.png is 2D but .*case_1.nii is 3D"):
        train()
    assert not list(Path().rglob("*.pt"))


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda state: state | {"format_version": state["format_version"] + 1}, "need a newer vesselflow"),
        (lambda state: {k: v for k, v in state.items() if k != "format_version"}, "not vesselflow weights"),
        (lambda state: {k: v for k, v in state.items() if k != "mask_head.bias"}, "do not fit.*mask_head.bias"),
        (lambda state: state | {"extra": torch.zeros(1)}, "do not fit.*extra"),
        (lambda state: state | {"mask_head.bias": torch.zeros(7)}, "do not fit"),
        (lambda state: state | {"mask_head.bias": state["mask_head.bias"] / 0}, "not finite"),
        (lambda state: state | {"note": Path("an object")}, "not a weights file"),
    ],
    ids=["newer", "no version", "missing", "extra", "reshaped", "infinite", "not only tensors"],
)
def test_weights_load_strictly(images, train, weights, root, spoil, cause):
    images(1)
    torch.save(spoil(weights(root / "models/model.pt")), "spoilt.pt")
    with pytest.raises(InputError, match=f"spoilt.pt: .*{cause}"):
        train(start_from="spoilt.pt")
    assert not Path("run").exists()
