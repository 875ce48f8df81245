"""The training configs as MONAI's own command runs them."""

import json
import time
from pathlib import Path

import pytest
import torch
from monai.bundle import ConfigParser

from vesselflow.networks import load_network

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
TORCHRUN += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]


def finish(process):
    said = process.communicate(timeout=300)[0]
    return process.returncode, said


def test_a_killed_process_is_resumed_under_the_other_run_id(images, launch, weights, root):
    images()
    shipped = (root / "models/model.pt").stat().st_mtime_ns
    process, deadline = launch("training", method="flow", epochs=30), time.monotonic() + 300
    while not Path("run/checkpoint.pt").exists():
        assert process.poll() is None and time.monotonic() < deadline, finish(process)
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not Path("run/model.pt").exists()
    status, said = finish(launch(method="flow", epochs=30, resume=True))
    assert status == 0 and "Resuming after epoch" in said, said
    counts = {int(value) for name, value in weights("run/model.pt").items() if name.endswith("num_batches_tracked")}
    assert counts == {60} and load_network("run/model.pt").get_method() == "flow"
    assert (root / "models/model.pt").stat().st_mtime_ns == shipped


def test_fine_tuning_is_an_overlay(images, launch, rows):
    images()
    status, said = finish(launch("training", configs=("train.json", "finetune.json"), label_dir="labels"))
    assert status == 0, said
    assert len(rows("run/validation.csv")) == 2 and load_network("run/model.pt").get_method() == "mask"


def test_a_misspelt_override_ends_in_one_line(images, launch):
    images()
    status, said = finish(launch("training", learning_rat=0.1))
    assert status != 0 and "Traceback" not in said and "did you mean learning_rate" in said.splitlines()[-1]
    assert not Path("run").exists()


def test_two_processes_train_one_network(images, launch, rows):
    """Each rank leaves its weights and a lesson, through an overlay."""
    images(3)
    Path("in/empty.png").touch()
    save = "$lambda: torch.save([@network.state_dict(), @course.lesson(9).image], str(@course.rank) + '.pt')"
    attach = "$@train#trainer.add_event_handler(Events.EPOCH_COMPLETED(once=2), @save)"
    spy = {"imports": ["$import torch", "$from ignite.engine import Events"], "save": save}
    Path("spy.json").write_text(json.dumps(spy | {"run": ["@begin", attach, "$@train#trainer.run()"]}))
    configs = ("train.json", "multi_gpu_train.json", Path("spy.json").absolute())
    status, said = finish(launch(before=TORCHRUN, configs=configs, start_from="none", steps_per_epoch=5))
    assert status != 0 and "1 of 4 cases failed" in said, said
    (first, shown), (second, also_shown) = (torch.load(f"{rank}.pt") for rank in range(2))
    assert not shown.equal(also_shown)
    for name, value in load_network("run/model.pt").named_parameters():
        assert value.equal(first[name]) and value.equal(second[name]), name
    assert [row["status"] for row in rows()] == ["ok"] * 3 + ["failed"]
    assert [run["ranks"] for run in json.loads(Path("run/runs.json").read_text())] == [2]
    assert len(list(Path("run/tensorboard").iterdir())) == 1


@pytest.fixture(scope="module")
def configs(root):
    return [ConfigParser.load_config_file(root / f"configs/{name}.json") for name in ("train", "inference")]


def test_training_and_inference_agree_in_what_they_share(configs):
    train, inference = configs
    own = {"output_dir", "preprocessing", "template", "begin", "run"}
    shared = train.keys() & inference.keys() - own
    assert {"network_def", "polarity", "radius", "channel", "field_of_view"} <= shared
    assert {name: train[name] for name in shared} == {name: inference[name] for name in shared}
    template = [{k: v for k, v in c["template"].items() if k not in ("_mode_", "spatial_dims")} for c in configs]
    assert (
        template[0] == template[1] and train["course"]["vesselness"]["_target_"] == inference["vesselness"]["_target_"]
    )


@pytest.mark.parametrize("shape", [(56, 64), (20, 24, 28)])
@pytest.mark.parametrize("options", [{}, {"polarity": "dark", "radius": [2, 9], "spacing": 0.25, "unit": "um"}])
def test_training_and_inference_prepare_an_image_alike(images, configs, shape, options):
    ((path, _),) = images(1, shape)
    parsers = [ConfigParser(config | options | {"device": "cpu"}, excludes="monai") for config in configs]
    taught, shown = (parser.get_parsed_content("preprocessing")({"image": path}) for parser in parsers)
    assert taught["image"].equal(shown["image"]) and taught["choices"] == shown["choices"]
