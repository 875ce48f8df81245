import pytest
import torch
from monai.transforms import Compose

from scripts.experiments.pretext import PRETEXT_TASKS, Colourisation, ContextEncoder, Denoising
from vesselflow.errors import InputError


def crop(*shape):
    return torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(48, 40), (16, 20, 24)])
@pytest.mark.parametrize("name", ["context_encoder", "denoising", "models_genesis"])
def test_restoration_damages_a_copy_as_the_seed_says(name, shape):
    data = crop(*shape)
    task, twin = (Compose([PRETEXT_TASKS[name]()]).set_random_state(1) for _ in range(2))
    damaged, target = task(data)
    assert torch.equal(data, crop(*shape))
    assert torch.equal(target, data[:1])
    assert (damaged.shape, damaged.dtype) == (target.shape, target.dtype)
    assert not torch.equal(damaged, target)
    assert torch.equal(damaged, twin(data)[0])
    assert not torch.equal(damaged, task(data)[0])


def test_amount_of_damage():
    damaged, target = ContextEncoder().set_random_state(0)(crop(64, 64))
    assert 1 / 16 <= (damaged != target).float().mean() <= 1 / 4
    noisy, target = Denoising().set_random_state(0)(crop(64, 64))
    assert float((noisy - target).std() / target.std()) == pytest.approx(0.5, abs=0.02)


def test_colourisation_asks_for_chroma():
    red_and_grey = torch.tensor([[7.0, 8.0], [1, 0.5], [0, 0.5], [0, 0.5]])[:, None]
    image, chroma = Colourisation()(red_and_grey)
    assert image.tolist() == [[[7, 8]]]
    assert (chroma * 50).flatten().tolist() == pytest.approx([80.09, 0, 67.20, 0], abs=0.02)
    with pytest.raises(InputError, match="red, green and blue"):
        Colourisation()(red_and_grey[:1])
