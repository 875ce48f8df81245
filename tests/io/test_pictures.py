import gzip

import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from vesselflow import io
from vesselflow.errors import InputError


@pytest.mark.parametrize("suffix", [".png", ".BMP", ".gif", ".Tif", ".pgm"])
def test_a_picture_is_not_transposed_and_its_mask_overlays_it(tmp_path, save, grey, ell, suffix):
    scan = io.read(save(f"é b{suffix}", grey, dpi=(300, 300)))
    assert np.array_equal(scan.array, grey[None])
    assert (scan.geometry.spacing, scan.geometry.unit) == (None, "px")
    path = io.write_mask(tmp_path, "é b", scan.array[0] > 100, scan.geometry)
    assert path.name == "é b_mask.png"
    assert np.array_equal(Image.open(path), ell * 255)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_as_a_viewer_shows_it(save, grey, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save("a" + suffix, grey, exif=exif)
    shown = np.asarray(
        ImageOps.exif_transpose(Image.open(path if suffix == ".jpg" else save("b.png", grey, exif=exif)))
    )
    assert np.array_equal(io.read(path).array[0], shown)
    assert io.read_shape(path) == shown.shape


def test_one_picture_saved_in_many_kinds_reads_alike(tmp_path, save, grey):
    picture = Image.fromarray(grey)
    reversed_palette = Image.fromarray(255 - grey)
    reversed_palette.putpalette(np.repeat(np.arange(256, dtype=np.uint8)[::-1], 3).tobytes())
    for suffix in (".png", ".tif"):
        for mode in ("L", "LA", "RGB", "RGBA"):
            save(mode + suffix, picture.convert(mode))
    for suffix in (".png", ".tif", ".gif", ".bmp"):
        save("palette" + suffix, reversed_palette)
    save("lzw.tif", picture.convert("RGB"), compression="tiff_lzw")
    save("really_tiff.png", picture, format="TIFF")
    save("no_suffix", picture, format="PNG")
    tifffile.imwrite(tmp_path / "white_is_zero.tif", 255 - grey, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "big_endian.tif", grey.astype(">f4"), byteorder=">")
    nibabel.save(nibabel.Nifti1Image(grey.T[..., None], np.eye(4)), tmp_path / "one_slice.nii.gz")
    (tmp_path / "zipped.ppm.gz").write_bytes(gzip.compress(b"P5 110 70 255\n" + grey.tobytes()))
    sources = io.find_sources(tmp_path)
    assert len(sources) == 19
    for source in sources:
        array = io.read(source).array
        assert np.array_equal(array, grey[None]), source.name
        assert array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative


def test_sixteen_bits_are_kept(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 65536, (7, 9, 3), dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(rgb))
    (tmp_path / "a.ppm").write_bytes(b"P6 9 7 65535\n" + rgb.astype(">u2").tobytes())
    tifffile.imwrite(tmp_path / "a.tif", rgb, photometric="rgb")
    (tmp_path / "grey.png").write_bytes(imagecodecs.png_encode(rgb[..., 0].copy()))
    (tmp_path / "grey_alpha.png").write_bytes(imagecodecs.png_encode(rgb[..., :2].copy()))
    (tmp_path / "grey.pgm").write_bytes(b"P5 9 7 65535\n" + rgb[..., 0].astype(">u2").tobytes())
    for path in tmp_path.iterdir():
        array = io.read(path).array
        assert array.dtype == np.uint16
        assert np.array_equal(array, np.moveaxis(rgb, -1, 0)[: 1 if "grey" in path.name else 3]), path.name


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"imagej": True, "metadata": {"axes": "ZYX"}}])
def test_three_slices_are_not_colour(tmp_path, grey, options):
    volume = np.stack([grey, grey // 2, grey // 3])
    tifffile.imwrite(tmp_path / "a.tif", volume, photometric="minisblack", **options)
    assert np.array_equal(io.read(tmp_path / "a.tif").array, volume[None])


@pytest.mark.parametrize(("count", "metadata"), [(3, {"spacing": 2, "unit": "um"}), (9, {})])
def test_slices_that_a_script_saved_as_channels_are_a_stack(tmp_path, grey, count, metadata):
    volume = np.stack([grey + step for step in range(count)])
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, metadata=metadata)
    assert np.array_equal(io.read(tmp_path / "a.tif").array[0], volume)


def test_slices_appended_one_by_one_are_a_stack(tmp_path, grey):
    for step in range(4):
        tifffile.imwrite(tmp_path / "a.tif", grey + step, append=True)
    assert np.array_equal(io.read(tmp_path / "a.tif").array[0], [grey + step for step in range(4)])


def test_a_tiff_of_unlike_pages_is_refused(save, grey):
    path = save("a.tif", grey, save_all=True, append_images=[Image.fromarray(grey[1:])])
    with pytest.raises(InputError, match="a file of its own"):
        io.read(path)


@pytest.mark.parametrize(
    ("name", "metadata", "spacing", "unit"),
    [
        ("a.tif", {"unit": "micron", "spacing": 5}, (5, 0.25, 0.5), "um"),
        ("a.tif", {"unit": "\\u00B5m"}, (1, 0.25, 0.5), "um"),
        ("a.tif", {"unit": "um", "zunit": "nm", "spacing": 300}, (0.3, 0.25, 0.5), "um"),
        ("a.tif", {"unit": "inch"}, None, "px"),
        ("a.tif", {}, None, "px"),
        ("a.ome.tif", {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 5}, (5, 0.25, 0.5), "um"),
        ("a.ome.tif", {}, None, "px"),
    ],
)
def test_tiff_spacing_is_read_and_written_back(tmp_path, grey, name, metadata, spacing, unit):
    volume = np.stack([grey] * 5)
    tifffile.imwrite(
        tmp_path / name, volume, imagej=name == "a.tif", resolution=(2, 4), metadata={"axes": "ZYX"} | metadata
    )
    geometry = io.read(tmp_path / name).geometry
    path = io.write_mask(tmp_path, "a", volume > 100, geometry)
    assert path.name == name.replace("a", "a_mask", 1)
    assert np.array_equal(tifffile.imread(path), volume > 100)
    for read in (geometry, io.read_geometry(path)):
        assert (read.spacing, read.unit) == (spacing and pytest.approx(spacing), unit)


def test_channels_of_a_colour_picture(save, grey):
    rgba = np.dstack([grey, grey // 2, grey // 3, 255 - grey])
    path = save("a.png", rgba)
    assert np.array_equal(io.read(path).array, np.moveaxis(rgba[..., :3], -1, 0))
    for channel in ("green", "GREEN", 1, "1"):
        assert np.array_equal(io.read(path, channel=channel).array[0], grey // 2)
        assert np.array_equal(io.read(save("grey.png", grey), channel=channel).array[0], grey)
    for channel in (3, -1, "pink"):
        with pytest.raises(InputError, match="--channel to 0 to 2"):
            io.read(path, channel=channel)


@pytest.mark.parametrize("axes", ["ZCYX", "TZYX", "CYX", "TYX"])
def test_several_channels_or_times_need_a_choice_unless_only_one_shows_anything(tmp_path, axes):
    path, at = tmp_path / "a.tif", axes.replace("T", "C").index("C")
    array = np.random.default_rng(0).integers(0, 999, (3, 3, 8, 9)[-len(axes) :], dtype=np.uint16)
    tifffile.imwrite(path, array, imagej=True, metadata={"axes": axes})
    with pytest.raises(InputError, match=r"a\.tif.*--channel"):
        io.read(path)
    assert np.array_equal(io.read(path, channel=2).array[0], array.take(2, at))
    np.moveaxis(array, at, 0)[::2] = 0
    tifffile.imwrite(path, array, imagej=True, metadata={"axes": axes})
    assert np.array_equal(io.read(path).array[0], array.take(1, at))


def test_an_animation_is_not_cut_to_its_first_frame(save, grey):
    path = save("a.gif", grey, save_all=True, append_images=[Image.fromarray(255 - grey)])
    with pytest.raises(InputError, match="--channel"):
        io.read(path)
    assert np.array_equal(io.read(path, channel=1).array[0], 255 - grey)


def test_a_folder_of_slices_is_read_in_natural_order(tmp_path, save, grey):
    for index in range(12):
        save(f"scan/z{index}.png", grey + index)
    (source,) = io.find_sources(tmp_path / "scan", stack=True)
    scan = io.read(source)
    assert np.array_equal(scan.array[0], [grey + index for index in range(12)])
    assert io.read_shape(source) == (12, 70, 110)
    geometry = scan.geometry.with_spacing((5, 2, 1), "um")
    mask = nibabel.load(io.write_mask(tmp_path, source.name, scan.array[0] > 100, geometry))
    assert mask.get_filename().endswith("scan_mask.nii.gz")
    assert (mask.header.get_zooms(), mask.header.get_xyzt_units()[0]) == ((1, 2, 5), "micron")


def test_a_stack_names_its_odd_slice(tmp_path, save, grey):
    for index in (1, 2, 4):
        save(f"z{index}.png", grey)
    for odd, message in [
        (None, "gap between z2.png and z4.png"),
        (grey[1:], "z3.png: is 110 x 69"),
        (grey.astype(np.uint16), "z3.png: the slices mix"),
    ]:
        if odd is not None:
            save("z3.png", odd)
        with pytest.raises(InputError, match=message):
            io.read(io.find_sources(tmp_path, stack=True)[0])
