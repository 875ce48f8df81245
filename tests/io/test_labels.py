import numpy as np
import pytest
import tifffile
from PIL import Image

from vesselflow import io
from vesselflow.errors import InputError


def with_palette(indices, colours):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.ravel(colours).tolist())
    return picture


def test_a_mask_reads_alike_however_it_was_saved(tmp_path, save, ell):
    binary = ell.astype(np.uint8)
    speckled = np.where(np.random.default_rng(0).random(ell.shape) < 0.02, np.where(ell, 250, 3), binary * 255)
    save("one_bit.png", ell)
    save("one_bit.tif", ell, compression="group4")
    save("zero_one.png", binary)
    save("deep.png", binary.astype(np.uint16) * 65535)
    save("float.tif", np.where(ell, np.float32(0.999), np.nan))
    save("lossy.jpg", binary * 255, quality=60)
    save("lossy_grey.jpg", binary * 128, quality=90)
    save("speckled.png", speckled.astype(np.uint8))
    save("blue.png", binary[..., None] * np.uint8([0, 0, 200]))
    save("white_first.gif", with_palette(~ell, [(255, 255, 255), (0, 0, 0)]))
    save("near_black.gif", with_palette(ell, [(4, 2, 4), (252, 254, 252)]))
    save("layer.png", np.where(ell[..., None], np.uint8([255, 0, 0, 255]), np.uint8([255, 255, 255, 0])))
    tifffile.imwrite(
        tmp_path / "fiji.tif", binary * 255, photometric="miniswhite", description="ImageJ=1.54\n", metadata=None
    )
    for path in tmp_path.iterdir():
        mask = io.read_mask(path).array
        assert mask.dtype == bool and np.array_equal(mask, ell[None]), path.name


def test_a_large_lossy_region_does_not_grow_by_its_ringing(save):
    disc = np.hypot(*np.mgrid[-300:300, -300:300]) < 250
    for level in (255, 128):
        assert np.array_equal(io.read_mask(save("a.jpg", disc * np.uint8(level), quality=85)).array[0], disc)


def test_empty_and_full_masks(save):
    assert not io.read_mask(save("a.png", np.zeros((5, 6), np.uint8))).array.any()
    assert not io.read_mask(save("a.gif", with_palette(np.zeros((5, 6)), [(4, 2, 4)]))).array.any()
    assert io.read_mask(save("a.png", np.full((5, 6), 255, np.uint8))).array.all()


@pytest.mark.parametrize("labels", [(1, 2, 3), (1, 2, 255), (85, 170, 255), (7, 300, 4000)])
def test_label_maps(save, ell, labels):
    regions = (ell * np.take(labels, np.arange(110) // 37)).astype(np.uint16)
    path = save("a.png", regions)
    assert np.array_equal(io.read_mask(path).array[0], ell)
    assert np.array_equal(io.read_regions(path).array[0], regions)


def test_coloured_regions_stay_apart(save, ell):
    regions = ell * (1 + np.arange(110) // 37)
    picture = with_palette(regions, [(0, 0, 0), (0, 0, 255), (0, 255, 0), (255, 0, 0)])
    assert np.array_equal(io.read_regions(save("a.png", picture)).array[0], regions)
    numbered = io.read_regions(save("b.png", picture.convert("RGB"))).array[0]
    assert len(np.unique(numbered)) == len(set(zip(numbered.flat, regions.flat))) == 4


def test_photographs_and_scans_are_not_masks(save, grey, ell):
    from skimage import data

    tube = ell + np.random.default_rng(0).normal(0, 0.05, ell.shape).astype(np.float32)
    overexposed = np.minimum(data.retina()[::3, ::3] * 1.5, 255).astype(np.uint8)
    for picture in (grey, tube, tube.clip(0), data.retina()[::3, ::3], overexposed, data.camera(), data.camera() // 8):
        with pytest.raises(InputError, match=r"a\.tif: is not a mask"):
            io.read_mask(save("a.tif", picture))
