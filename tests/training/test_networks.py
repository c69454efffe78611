import pytest
import torch

from softwood.columns import ImageShape
from softwood_training.networks import Planes, cnn, shifted


def image(height, width, channels):
    return ImageShape(height=height, width=width, channels=channels, low=0, high=1)


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 1), (28, 28, 1), (5, 40, 3), (130, 97, 3)])
def test_the_cnn_takes_any_size_of_image(shape):
    height, width, channels = shape
    assert cnn(image(*shape), 7)(torch.randn(2, height * width * channels)).shape == (2, 7)


def test_planes_put_channels_first():
    images = torch.randn(2, 4, 5, 3)
    assert torch.equal(Planes(image(4, 5, 3))(images.flatten(1))[:, 1], images[..., 1])


def test_each_image_moves_whole_by_its_own_offset():
    torch.manual_seed(0)
    images = torch.zeros(400, 7, 9, 3)
    images[:, 3, 4] = torch.tensor([1.0, 2, 3])
    moved = shifted(images.flatten(1), image(7, 9, 3), 2).reshape(images.shape)
    places = moved[..., 0].nonzero()
    assert torch.equal(moved[tuple(places.T)], images[:, 3, 4])
    offsets = {(y - 3, x - 4) for _, y, x in places.tolist()}
    assert offsets == {(y, x) for y in range(-2, 3) for x in range(-2, 3)}
