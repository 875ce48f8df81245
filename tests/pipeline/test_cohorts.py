import shutil
import sys
import weakref
from pathlib import Path
from threading import current_thread

import numpy as np
import pytest
from PIL import Image

import vesselflow
from vesselflow.cohort import cases, lanes
from vesselflow.errors import InputError
from vesselflow.inference import inferer
from vesselflow.inputs import sample_picture
from vesselflow.networks import load_network, save_network
from vesselflow.transforms import Prepared, loading, results


@pytest.fixture
def computed(monkeypatch):
    """The names of the cases that were worked on since it was last called."""
    names, prepare = [], Prepared.__call__
    monkeypatch.setattr(Prepared, "__call__", lambda self, data: names.append(data["name"]) or prepare(self, data))
    return lambda: sorted(names.pop() for _ in names[:])


def outputs(folder="out"):
    return sorted(path.name for path in Path(folder).glob("*_*"))


def test_bad_files_get_a_row_and_stop_nothing(cli, save, here, table):
    for name in ("a.png", "a.tif", "x/im.png", "y/im.png", "=1+1.png"):
        save(f"in/{name}")
    (here / "in/cut.png").write_bytes((here / "in/a.png").read_bytes()[:900])
    (here / "in/empty.png").touch()
    (here / "in/Thumbs.db").write_text("no image")
    said = cli("segment in --out out --outputs mask", status=1)
    rows = table("out/summary.csv", "name")
    failed = {name: row["message"] for name, row in rows.items() if row["status"] == "failed"}
    assert len(rows) == 7 and "'=1+1" in rows
    assert failed.keys() == {"cut", "empty"} and "cut short" in failed["cut"] and "in/empty.png" in failed["empty"]
    assert "2 of 7 cases failed" in said and failed["cut"] in said
    assert outputs() == [f"{name}_mask.png" for name in ("=1+1", "a_png", "a_tif", "x_im", "y_im")]


def test_a_rerun_does_what_is_missing_or_stale(cli, save, here, ell, root, table, computed, monkeypatch):
    def rerun(options=""):
        cli(f"segment in --out out --weights w.pt {options}")
        assert [row["status"] for row in table("out/summary.csv", "name").values()] == ["ok"] * 3
        return "".join(computed())

    for name in "abc":
        save(f"in/{name}.png")
    network = load_network(shutil.copy(root / "models/model.pt", "w.pt"))
    assert (rerun(), rerun(), rerun("--outputs mask")) == ("abc", "", "")
    save("in/a.png", ell[0][::-1])
    (here / "out/c_vesselness.tif").unlink()
    assert rerun() == "ac"
    assert rerun("--outputs radius") == "abc" and len(outputs()) == 12
    assert rerun("--threshold 0.4") == "abc" and len(outputs()) == 9  # the radii belong to other settings
    network.fitted_threshold.fill_(0.3)
    save_network(network, "w.pt")
    assert rerun("--threshold 0.4") == "abc"
    monkeypatch.setattr(cases, "__version__", "99")
    assert rerun("--threshold 0.4") == "abc"


def test_an_interrupted_run_says_so_and_is_finished_by_the_next(cli, save, table, computed, monkeypatch):
    for name in "abcdef":
        save(f"in/{name}.png")
    prepare = Prepared.__call__

    def interrupt(self, data):
        if data["name"] == "b":
            raise KeyboardInterrupt
        return prepare(self, data)

    with monkeypatch.context() as patch:
        patch.setattr(Prepared, "__call__", interrupt)
        cli("segment in --out out", status=130)
    rows = table("out/summary.csv", "name")
    left = [name for name, row in rows.items() if row["status"] == "failed"]
    assert set("bef") <= set(left) <= set("bcdef")  # c and d may have been under way
    assert "interrupted" in rows["f"]["message"] and sorted(computed() + left) == list("abcdef")
    cli("segment in --out out")
    assert computed() == left


def test_results_of_an_input_that_now_fails_are_set_aside(cli, save, here, table):
    path = save("in/a.png")
    save("in/b.png")
    cli("segment in --out out")
    mask = (here / "out/a_mask.png").read_bytes()
    path.write_bytes(b"broken")
    cli("segment in --out out", status=1)
    row = table("out/summary.csv", "name")["a"]
    assert (row["status"], row["mask"]) == ("failed", "") and not list(here.glob("out/a_*"))
    assert next(here.glob("out/.vesselflow/stale/*/a_mask.png")).read_bytes() == mask
    assert "Not scored, since segmenting failed: a" in cli("evaluate out --labels out/b_mask.png")
    path.unlink()
    cli("segment in --out out")
    assert list(table("out/summary.csv", "name")) == ["b"]


def test_a_case_is_written_whole_or_not_at_all(cli, save, monkeypatch):
    def full(path, picture):
        raise InputError(f"{path}: cannot be written")

    save("a.png")
    monkeypatch.setattr(results, "write_picture", full)
    assert "cannot be written" in cli("segment a.png --out out", status=1)
    assert outputs() == []


def test_a_second_cohort_into_the_same_folder_loses_nothing(cli, save, ell, pixels, table, computed):
    save("x/im.png")
    save("y/im.png", ell[0][::-1])
    cli("segment x --out out --outputs mask")
    first = pixels("out/im_mask.png")
    cli("segment y --out out --outputs mask")
    assert np.array_equal(pixels("out/im_mask.png"), first) and not np.array_equal(pixels("out/y_im_mask.png"), first)
    masks = {name: row["mask"] for name, row in table("out/summary.csv", "input").items()}
    assert masks == {"x/im.png": "im_mask.png", "y/im.png": "y_im_mask.png"}
    computed()
    Path("x").rename("moved")
    cli("segment moved y --out out --outputs mask")
    assert computed() == [] and list(table("out/summary.csv", "input")) == ["moved/im.png", "y/im.png"]


def test_outputs_beside_their_inputs_replace_none_of_them(cli, save, here, ell, pixels, table, computed):
    save("a.png")
    save("a_mask.png", ell[1])
    (here / "summary.csv").write_text("my own")
    for _ in range(2):
        cli("segment . --out .")
    assert sorted(computed()) == ["a_mask", "a_png"] and len(table("summary.csv", "input")) == 2
    assert np.array_equal(pixels("a_mask.png"), ell[1])
    assert next(here.glob(".vesselflow/stale/*/summary.csv")).read_text() == "my own"


def test_a_corrected_mask_survives_a_rerun(cli, save, here, ell, pixels):
    save("a.png")
    cli("segment a.png --out out")
    save("out/a_mask.png", ell[1])
    assert "was changed" in cli("segment a.png --out out")
    assert np.array_equal(pixels(next(here.glob("out/.vesselflow/stale/*/a_mask.png"))), ell[1])


def test_a_picture_gets_the_same_bits_in_a_folder_as_alone(cli, save, pixels):
    retina = np.array(Image.open(sample_picture()).resize((565, 584)))
    paths = [save(f"in/{shift}.png", np.roll(retina, shift, 0)) for shift in range(5)]
    cli("segment in --out out")
    for path in paths:
        alone = vesselflow.segment(path)
        assert np.array_equal(pixels(f"out/{path.stem}_mask.png") > 0, alone.mask)
        assert np.array_equal(pixels(f"out/{path.stem}_vesselness.tif"), alone.vesselness)


@pytest.mark.parametrize(("limit", "shared"), [(70 * 110, [False, True, True]), (70 * 110 - 1, [False] * 3)])
def test_only_small_inputs_are_worked_on_together(cli, save, monkeypatch, limit, shared):
    threads, prepare = [], Prepared.__call__
    monkeypatch.setattr(lanes, "SMALL", limit)
    monkeypatch.setattr(Prepared, "__call__", lambda *given: threads.append(current_thread()) or prepare(*given))
    for name in "abc":
        save(f"in/{name}.png")
    cli("segment in --out out")
    assert [thread is not current_thread() for thread in threads] == shared


def test_a_volume_is_let_go_before_the_network_runs_and_its_maps_before_writing(cli, volume, monkeypatch):
    held, alive = [], []

    def watch(owner, name, arrays):
        def watched(*arguments, **options):
            alive.append([array() is not None for array in held])
            result = function(*arguments, **options)
            held.extend(map(weakref.ref, arrays(arguments, result)))
            return result

        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, watched)

    watch(loading, "read_scan", lambda _, scan: [scan.array])
    watch(inferer, "predict", lambda given, maps: [t.untyped_storage() for t in (given[1], *maps.values())])
    watch(results, "write_mask", lambda *_: [])
    cli("segment --out out", volume[0])
    assert alive == [[], [False], [False] * 4]


def test_two_ranks_share_a_cohort_and_write_one_summary(python, save, here, ell, root, pixels, table):
    paths = [save(f"in/{shift}.png", np.roll(ell[0], 3 * shift, 0)) for shift in range(4)]
    (here / "in/empty.png").touch()
    result = python(
        *("-m", "torch.distributed.run", "--nproc-per-node", 2, "--local-addr", "127.0.0.1"),
        *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"),
        *("-m", "monai.bundle", "run", "--config_file", root / "configs/inference.json"),
        *("--dataset_dir", "in", "--output_dir", "out", "--device", "cpu"),
        GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
    )
    assert result.returncode != 0 and "in/empty.png: the file is empty" in result.stderr
    assert [row["status"] for row in table("out/summary.csv", "name").values()] == ["ok"] * 4 + ["failed"]
    assert '"ranks": 2' in (here / "out/runs.json").read_text()
    for path in paths:
        assert np.array_equal(pixels(f"out/{path.stem}_mask.png") > 0, vesselflow.segment(path, device="cpu").mask)


def test_segment_measures_on_request(cli, save, here, table, pixels):
    save("a.png")
    cli("segment a.png --out out --outputs measurements --spacing 0.5 0.5")
    row = table("out/summary.csv", "name")["a"]
    assert (row["ends"], row["unit"]) == ("2", "mm") and float(row["length"]) == pytest.approx(56, rel=0.1)
    assert {"a_segments.csv", "a_nodes.csv", "a_graph.graphml"} <= set(outputs())
    assert 'src="a_overlay.png"' in (here / "out/report.html").read_text()
    plain = pixels("out/a_overlay.png")
    cli("segment a.png --out out --colour-by-radius")
    assert len(pixels("out/a_overlay.png")) > len(plain)  # by the scale


def test_measuring_into_the_masks_folder_extends_its_summary(cli, save, here, table):
    save("a.png")
    cli("segment a.png --out out")
    overlay = (here / "out/a_overlay.png").read_bytes()
    cli("measure out --out out")
    (row,) = table("out/summary.csv", "name").values()
    assert (row["input"], row["polarity"], row["components"]) == ("a.png", "bright", "1")
    assert (here / "out/a_overlay.png").read_bytes() == overlay
    cli("segment a.png --out out --threshold 0.6")  # a new mask, to which the old tables do not belong
    assert "a_segments.csv" not in outputs() and "components" not in table("out/summary.csv", "name")["a"]


def test_measure_reports_regions_and_refuses_a_photograph(cli, save, here, ell, table):
    for name, mask in (("a", ell[1]), ("b", 0 * ell[0]), ("c", np.indices((70, 110), np.uint8).sum(0, np.uint8))):
        save(f"in/{name}_mask.png", mask)
        save(f"zones/{name}.png", (1 + (np.indices((70, 110))[1] >= 55)).astype(np.uint8))
    assert "not a mask" in cli("measure in --out out --regions zones --spacing 2 2 --unit um", status=1)
    rows = table("out/summary.csv", "name")
    assert [(row["status"], row["segments"]) for row in rows.values()] == [("ok", "1"), ("ok", "0"), ("failed", "")]
    assert float(table("out/a_regions.csv", "region")["2"]["length"]) == pytest.approx(60, abs=6)
    assert (here / "out/report.html").exists()
