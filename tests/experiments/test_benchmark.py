import time

import numpy as np
import pytest
import torch

from scripts.benchmark import __main__ as benchmark
from scripts.benchmark import inputs, meter, paths, peers, training
from vesselflow.evaluation import auc
from vesselflow.io import find_sources, read, read_table


@pytest.mark.parametrize(("name", "shape"), [("picture", (96, 90)), ("cube", (20, 24, 28))])
def test_a_ratio_is_the_peers_time_over_ours(name, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(meter.gc, "collect", lambda: None)  # Slow with so much imported.
    monkeypatch.setitem(inputs.INPUTS, name, (shape, None))
    benchmark.main(["--inputs", name, "--rounds", "1", "--out", str(tmp_path)])
    rows = {row["method"]: row for row in read_table(tmp_path / f"cpu_{name}.csv")}
    ours = rows["mask and V(p), float32"]
    for peer in ("SimpleITK", "Sato", "Frangi"):
        expected = float(rows[peer]["seconds"]) / float(ours["seconds"])
        assert float(ours[f"times sooner than {peer}"]) == pytest.approx(expected)


@pytest.mark.parametrize("peer", [peers.objectness, *peers.SLOW_PEERS.values()])
def test_the_peers_do_find_the_vessels(peer):
    ridge = np.exp(-np.square(np.indices((40, 40))[0] - 20) / 8)
    picture = np.stack([200 - 100 * ridge] * 3, -1).astype(np.uint8)
    assert auc(peer(inputs.Input("picture", "drawn", picture, ridge.shape)), ridge > 0.5) > 0.9


def test_peak_memory_sees_an_array_that_is_freed_again():
    def hold():
        block = np.ones(100 << 20, np.uint8)
        time.sleep(0.1)
        return block.size

    assert 90 < meter.with_peak_memory(hold)[1]["peak MB"] < 120


def test_the_drawn_series_is_one_volume(tmp_path):
    (source,) = find_sources(paths.write_series(tmp_path / "series", (6, 20, 24)))
    np.testing.assert_array_equal(read(source).array[0], (1000 * inputs.drawn_volume((6, 20, 24))).astype(np.int16))


def test_each_stage_has_every_part_of_a_step(drawn_sets, tmp_path):
    rows = list(training.step_parts(drawn_sets, tmp_path, torch.device("cpu"), 1))
    assert {"2D, flow", "3D, flow"} < {row["stage"] for row in rows}
    assert all(row[part] > 0 for row in rows for part in training.PARTS)
