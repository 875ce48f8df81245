from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from vesselflow import io
from vesselflow.errors import InputError
from vesselflow.io.source import with_unique_names


def names(sources):
    return [source.name for source in sources]


def test_every_image_of_a_messy_folder_is_an_input_and_bad_ones_fail_by_name(tmp_path, save, grey):
    for name in ("a.png", "a.tif", "x/im.png", "y/IM.png", "lone_mask.png", "b.v2.JPG", ".cache/a.png"):
        save(name, grey)
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:2000])
    (tmp_path / "empty.nii.gz").touch()
    (tmp_path / "link.png").symlink_to("gone.png")
    (tmp_path / "loop").symlink_to(tmp_path)
    for name in ("Thumbs.db", "notes.txt", "README", "page.jpg", "vendor.czi"):
        (tmp_path / name).write_text("some words")
    (tmp_path / "._a.png").write_bytes(b"\0\x05\x16\x07" + bytes(99))
    found = {source.name: source for source in io.find_sources([tmp_path, tmp_path / "x/../a.png"])}
    bad = {"cut": "cut short", "empty": "empty", "link": "No such file", "page": "does not hold", "vendor": "convert"}
    assert found.keys() == {"a_png", "a_tif", "x_im", "y_IM", "lone_mask", "b.v2", *bad}
    for name, reason in bad.items():
        with pytest.raises(InputError, match=rf"{name}\.\S+: .*{reason}"):
            io.read(found[name])


@given(st.sets(st.tuples(*map(st.sampled_from, [["x", "X", "x/y", "."], ["a", "A", "x_a", "a_png", "a_1"], "01"]))))
def test_names_are_unique_whatever_the_case(parts):
    paths = [Path("/data", folder, stem + [".png", ".tif"][int(kind)]) for folder, stem, kind in parts]
    sources = with_unique_names([io.Source.of_file(path) for path in paths])
    assert len({source.name.lower() for source in sources}) == len(paths)
    assert all(source.paths[0].stem in source.name and "/" not in source.name for source in sources)


def test_only_the_folder_that_differs_is_kept(tmp_path, save):
    paths = [save(f"{case}/scans/im.png") for case in ("p1", "p2")]
    assert names(io.find_sources(paths)) == ["p1_im", "p2_im"]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.nii.gz", "a.nii", "a.mhd", "a.nrrd"])
def test_our_outputs_and_leftovers_are_not_inputs(tmp_path, grey, name):
    sitk.WriteImage(sitk.GetImageFromArray(grey if name == "a.png" else np.stack([grey] * 5)), tmp_path / name)
    scan = io.read(tmp_path / name)
    mask = io.write_mask(tmp_path, "a", scan.array[0] > 100, scan.geometry)
    io.write_map(tmp_path, "a", "vesselness", scan.array[0], scan.geometry)
    io.write_map(tmp_path, "a", "branches", scan.array.repeat(6, 0), scan.geometry)
    io.write_picture(io.output_path(tmp_path, "a", "overlay", scan.geometry), np.dstack([grey] * 3))
    with io.atomic_path(tmp_path / "b.png") as partial:
        partial.write_bytes(b"\x89PNG")
        as_by_a_shell = sorted(tmp_path.iterdir())
        for inputs in (tmp_path, tmp_path / "*", as_by_a_shell):
            assert names(io.find_sources(inputs)) == ["a"]
    assert names(io.find_sources(mask)) == ["a_mask"]
    assert [(source.name, source.paths) for source in io.find_masks(tmp_path)] == [("a", (mask,))]


def test_masks_of_others_are_found_with_or_without_the_suffix(tmp_path, save):
    for name in ("out/a_mask.png", "out/a.png", "out/b_mask.gif", "labels/21_manual1.gif"):
        save(name)
    assert names(io.find_masks([tmp_path / "out", tmp_path / "labels"])) == ["a", "b", "21_manual1"]


def test_labels_and_regions_are_excluded(tmp_path, save):
    for name in ("a.png", "a_1stHO.png", "fov/a.png", "roi.png"):
        save(f"in [1]/{name}")
    folder = tmp_path / "in [1]"
    exclude = ["*_1stHO.png", folder / "fov", folder / "roi.png", None]
    for inputs in (folder, folder / "*.png"):
        assert [source.paths for source in io.find_sources(inputs, exclude=exclude)] == [(folder / "a.png",)]


def test_nothing_found_is_an_error(tmp_path):
    for spec, reason in ((tmp_path, "no images"), (tmp_path / "a.png", "not exist"), (tmp_path / "*.png", "nothing")):
        with pytest.raises(InputError, match=reason):
            io.find_sources(spec)


def paired(tmp_path, save, images, labels):
    for folder, stems in (("images", images), ("labels", labels)):
        for stem in stems:
            save(f"{folder}/{stem}.png")
    pairs = io.pair(io.find_sources(tmp_path / "images"), tmp_path / "labels")
    return {name: label.name for name, label in pairs.items()}


@pytest.mark.parametrize(
    "truth",
    [
        {"01_training": "01_manual1", "21_training": "21_manual1"},
        {"im0001": "mask_0001", "im0002": "im0002.ah"},
        {"01_g": "01_G_mask", "01_dr": "01_dr_mask", "02_g": "02_g_mask"},
        {"case1": "seg1", "case10": "seg10", "case2": "seg2"},
        {"Zoe\u0308": "zo\xeb label", "anna_t1": "anna_seg2"},
    ],
)
def test_pairs(tmp_path, save, truth):
    assert paired(tmp_path, save, truth, [*truth.values(), "unused_99"]) == truth


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (["a", "b"], ["a", "c"], r"b\.png: no partner"),
        (["im0001"], ["im0002.ah"], r"im0001\.png: no partner"),
        (["01L"], ["01L_1stHO", "01L_2ndHO"], r"01L\.png: a tie.*1stHO.*2ndHO"),
        (["01_dr", "01_g"], ["01_dr"], r"claimed twice.*01_dr\.png.*01_g\.png"),
    ],
)
def test_pairing_errors_name_the_case(tmp_path, save, images, labels, message):
    with pytest.raises(InputError, match=message):
        paired(tmp_path, save, images, labels)


def test_one_image_pairs_with_one_named_partner(tmp_path, save, dicom):
    sources = io.find_sources(save("scan.png"))
    assert io.pair(sources, save("truth.png"))["scan"].name == "truth"
    for index in range(2):
        dicom(f"liver/{index}", np.eye(4), (0, 0, index))
    assert io.pair(sources, tmp_path / "liver")["scan"].name == "liver"


def test_labels_beside_the_images_and_our_masks(tmp_path, save):
    sources = io.find_sources([save("01_test.png"), save("02_test.png")])
    for source in sources:
        save(f"{source.name[:2]}_manual.png")
        io.write_mask(tmp_path, source.name, np.eye(5, 6), io.read_geometry(source))
    for spec in (tmp_path, "*_manual.png"):
        assert names(io.pair(sources, spec).values()) == ["01_manual", "02_manual"]
