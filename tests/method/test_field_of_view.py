"""Apertures and zeroed backgrounds: found where they are, and nowhere else."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage import data

from vesselflow.preparation.field_of_view import find_aperture, find_unmasked


def distance(shape, centre=None):
    centre = [(size - 1) / 2 for size in shape] if centre is None else centre
    return np.sqrt(sum((axis - at) ** 2 for axis, at in zip(np.indices(shape), centre)))


def noise(shape, level):
    return np.random.default_rng(0).normal(0, level, shape)


def fundus(shape=(400, 420), radius=190, centre=None, colour=(190, 100, 40), vessels=0.3, width=3, tab=False):
    """A disc that fades towards its rim, with dark vessels, on a nearly black surround; and the depth in that disc."""
    away = distance(shape, centre)
    y, x = np.indices(shape)
    depth = radius - away
    if tab:
        depth = np.maximum(depth, 14 - distance(shape, (shape[0] / 2 - 0.72 * radius, shape[1] / 2 + 0.72 * radius)))
    lines = np.abs((y + 0.4 * x + 12 * np.sin(x / 30)) % (20 * width) - 10 * width) < width
    light = np.clip(depth + 0.5, 0, 1) * (1 - 0.4 * (away / radius).clip(max=1) ** 2) * (1 - vessels * lines)
    picture = np.multiply.outer(colour, ndimage.gaussian_filter(light, 0.7)) + 4 + noise((len(colour), *shape), 0.8)
    return picture.round().clip(0, 255).astype(np.uint8), depth


def with_text(picture, depth):
    for y in (6, 20, picture.shape[1] - 16):
        for x in range(4, 90, 9):
            picture[:, y : y + 10, x : x + 2] = picture[:, y : y + 2, x : x + 6] = 255
    return picture, depth


def padded(picture, depth):
    """A grey surround between black bars."""
    bars = ((60, 60), (0, 0))
    return np.pad(picture + 40, ((0, 0), *bars)), np.pad(depth, bars, constant_values=-9)


DISCS = {
    "plain": fundus,
    "very red": lambda: fundus(colour=(250, 14, 0)),
    "very dim": lambda: fundus(colour=(12, 6, 2)),
    "grey": lambda: fundus(colour=(120,)),
    "empty": lambda: fundus(vessels=0),
    "cut at top and bottom": lambda: fundus((300, 480), 220),
    "cut on all sides": lambda: fundus((400, 400), 235),
    "only the corners dark": lambda: fundus((400, 400), 262),
    "touching the frame": lambda: fundus((900, 900), 450),
    "a pixel from the frame": lambda: fundus((900, 900), 449),
    "near the frame": lambda: fundus((900, 900), 443),
    "off centre": lambda: fundus((400, 600), 180, (190, 170)),
    "inverted": lambda: (255 - fundus()[0], fundus()[1]),
    "padded": lambda: padded(*fundus((380, 500), 180)),
    "with a tab": lambda: fundus(tab=True),
    "with text": lambda: with_text(*fundus((400, 520))),
    "dim with text": lambda: with_text(*fundus((400, 520), colour=(20, 10, 4))),
    "small in a wide frame": lambda: fundus((540, 960), 100),
    "small and to one side": lambda: with_text(*fundus((540, 960), 110, (300, 700))),
    "cut up by dense, wide vessels": lambda: fundus(vessels=0.75, width=6),
    "a small picture": lambda: fundus((96, 96), 44, width=1),
}


@pytest.mark.parametrize("name", DISCS)
def test_the_aperture_is_found_and_none_of_its_surround_is_trusted(name):
    picture, depth = DISCS[name]()
    view = find_aperture(torch.from_numpy(picture))
    assert view is not None
    region, trusted = view.region.numpy(), view.trusted.numpy()
    assert (region & (depth > 0)).sum() / (region | (depth > 0)).sum() > 0.97
    assert depth[trusted].min() > 0
    assert not (trusted & ~region).any() and trusted.sum() > 0.9 * (depth > 0).sum()


def test_the_sample_retina_keeps_none_of_its_surround():
    picture = data.retina()
    view = find_aperture(torch.from_numpy(picture).permute(2, 0, 1))
    light = picture.sum(2)
    assert light[view.trusted].min() > 60
    assert view.region[light > 120].float().mean() > 0.99


Y, X = np.indices((200, 240))
NO_APERTURE = {
    "constant": 0 * X,
    "ramp": X / 240,
    "diagonal ramp": (X + Y) / 440,
    "step": X > 100,
    "vignette": 1 - (distance(X.shape) / 160) ** 2,
    "steep vignette": np.exp(-((distance(X.shape) / 70) ** 2)),
    "cosine vignette": np.cos(np.arctan(distance(X.shape) / 90)) ** 4,
    "band": abs(Y - 100) < 20,
    "wide band": abs(Y - 100) < 65,
    "wide slanted band": abs(Y - 100 + 0.2 * (X - 120)) < 60,
    "wide diagonal band": abs(Y - X + 20) < 90,
    "wide cross": (abs(Y - 100) < 30) | (abs(X - 120) < 30),
    "spot": distance(X.shape) < 30,
    "large spot beside a tube": (distance(X.shape, (110, 130)) < 62) | (abs(X - 30) < 2),
}


@pytest.mark.parametrize("level", [0, 0.05])
@pytest.mark.parametrize("name", NO_APERTURE)
def test_other_shapes_are_no_aperture(name, level):
    picture = torch.from_numpy(NO_APERTURE[name] + noise(X.shape, level))[None]
    assert find_aperture(picture) is None and find_aperture(-picture) is None


def test_fundus_pictures_match_their_given_masks(real_data):
    folder = real_data("DRIVE") / "training"
    for image, mask in zip(sorted(folder.glob("images/*")), sorted(folder.glob("mask/*")), strict=True):
        found = find_aperture(torch.from_numpy(np.array(Image.open(image))).permute(2, 0, 1)).region.numpy()
        given = np.array(Image.open(mask)) > 0
        assert (found & given).sum() / (found | given).sum() > 0.98, image.name


def test_micrographs_have_no_aperture(real_data):
    files = sorted(real_data("VessMAP").glob("images/*"))
    assert files and not any(find_aperture(torch.from_numpy(np.array(Image.open(file)))[None]) for file in files)


@pytest.mark.parametrize("level", [0, 0.05])
@pytest.mark.parametrize("shape, fill", [((150, 160), 0), ((64, 70, 72), 0), ((64, 70, 72), -2048), ((12, 90, 90), 0)])
def test_a_body_on_a_filled_background_is_found(shape, fill, level):
    body = distance(shape) < 0.42 * shape[-1]
    tube = distance(shape[:-1])[..., None] < 2.5
    view = find_unmasked(torch.from_numpy(np.where(body, 100 * (0.5 + tube + noise(shape, level)), fill)).short())
    assert view is not None
    assert (view.region.numpy() != body).mean() < 0.01
    assert not view.trusted[ndimage.binary_dilation(~body)].any()


def test_a_large_body_has_no_seams():
    body = np.broadcast_to(distance((140, 256))[..., None] < 66, (140, 256, 256))
    view = find_unmasked(torch.from_numpy(body * np.random.default_rng(0).integers(50, 99, 256, np.uint8)))
    closed = ndimage.binary_closing(body[..., 0], np.ones((3, 3)))
    assert (view.region.numpy() == closed[..., None]).all()
    assert (view.trusted.numpy() == ndimage.grey_erosion(closed, 3)[..., None]).all()


@pytest.mark.parametrize("shape", [(160, 160), (90, 90, 40)])
@pytest.mark.parametrize(
    "profile",
    [
        lambda away: np.clip(3.5 - away, 0, 1),
        lambda away: np.clip(24.5 - away, 0, 1),
        lambda away: np.exp(-0.5 * (away / 2.5) ** 2),
        lambda away: (255 * np.exp(-0.5 * (away / 9) ** 2)).round(),
        lambda away: np.clip(1 - (away / 26) ** 2, 0, 1),
    ],
    ids=["thin", "wide", "gaussian", "wide gaussian", "wide and round"],
)
def test_tubes_without_noise_are_no_body(shape, profile):
    tube = np.broadcast_to(profile(distance(shape[:-1]))[..., None], shape)
    assert find_unmasked(torch.from_numpy(tube.astype(np.float32))) is None
