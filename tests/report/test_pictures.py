import numpy as np
import pytest

from vesselflow.report import overlay


def painted(picture):
    """Where a picture is coloured; the images in these tests are grey."""
    return np.ptp(picture.astype(int), axis=-1) > 60


@pytest.mark.parametrize("channels", [None, 1, 3])
def test_the_mask_is_painted_where_it_lies(channels):
    mask = np.zeros((300, 400), np.uint8)
    mask[50:60, 20:200] = mask[50:250, 20:25] = 255
    image = None if channels is None else np.repeat(np.random.default_rng(0).normal(size=(1, 300, 400)), channels, 0)
    picture = overlay(image, mask)
    assert picture.dtype == np.uint8
    assert np.array_equal(painted(picture), mask > 0)


def test_a_large_picture_shrinks_and_keeps_its_thinnest_vessel():
    mask = np.zeros((3000, 4800), bool)
    mask[1501] = True
    picture = overlay(np.zeros((1, *mask.shape), np.uint8), mask)
    assert picture.shape == (750, 1200, 3)
    assert painted(picture)[375].all()


def test_a_ball_is_round_in_all_three_projections():
    z, y, x = np.ogrid[:20, :60, :60]
    ball = ((z - 10) * 3) ** 2 + (y - 30) ** 2 + (x - 30) ** 2 <= 19.5**2
    picture = overlay(ball[None].astype(np.int16), ball, spacing=(3, 1, 1))
    for panel in np.array_split(painted(picture), 3, axis=1):
        assert panel.any(axis=0).sum() == pytest.approx(panel.any(axis=1).sum(), rel=0.05)
        assert panel.any(axis=0).sum() == pytest.approx(39 / 60 * 256, rel=0.05)


def test_radius_colours_vessels_and_adds_a_scale():
    mask = np.zeros((300, 300), bool)
    mask[50:54] = mask[200:220] = True
    radius = np.where(np.arange(300)[:, None] < 100, 2.0, 10.0) * np.ones(300)
    picture = overlay(None, mask, radius=radius, unit="mm")
    assert picture[52, 150].argmax() == 2 and picture[210, 150].argmax() == 0
    assert not picture[:300][~mask].any()
    assert painted(picture[300:]).any()


@pytest.mark.filterwarnings("error")
def test_missing_values_do_not_blank_the_picture():
    image = np.tile(np.arange(300.0), (1, 4, 300, 1))
    image[0, 0], image[0, 1, 5, 5] = np.nan, np.inf
    picture = overlay(image, np.zeros((4, 300, 300), bool), radius=np.zeros((4, 300, 300)))
    assert picture[150, 10, 0] < 30 and picture[150, 290, 0] > 225
