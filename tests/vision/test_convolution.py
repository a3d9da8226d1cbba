import copy

import pytest
import timm
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from foldwise.vision import speedups
from foldwise.vision.assets import Shape
from foldwise.vision.convolution import TiledConv2d, suits
from foldwise.vision.network import Network


def assert_near(found, expected, share):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= share * expected.abs().max()


@given(
    n=st.integers(1, 4),
    size=st.integers(1, 13),
    stride=st.sampled_from([1, 2]),
    learns=st.sampled_from([(True, True), (True, False), (False, True)]),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
@example(n=70, size=2, stride=1, learns=(True, True), layout=torch.channels_last)
@example(n=5, size=56, stride=1, learns=(True, True), layout=torch.channels_last)
@example(n=3, size=1, stride=1, learns=(True, True), layout=torch.channels_last)
def test_tiled_convolution_and_its_gradients_match_torch(n, size, stride, learns, layout):
    torch.manual_seed(0)
    tiled = TiledConv2d(5, 7, 3, stride, 1, bias=False).to(memory_format=layout).requires_grad_(learns[0])
    images = torch.randn(n, 5, size, size).contiguous(memory_format=layout).requires_grad_(learns[1])
    found, expected = tiled(images).relu_(), nn.Conv2d.forward(tiled, images)
    assert_near(found, expected.relu(), 1e-4)
    grad = torch.randn_like(expected) * (found > 0)
    inputs = [tensor for tensor in (tiled.weight, images) if tensor.requires_grad]
    for pair in zip(torch.autograd.grad(found, inputs, grad), torch.autograd.grad(expected, inputs, grad), strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.parametrize(
    "change",
    [{"groups": 2}, {"dilation": 2}, {"padding": 0}, {"bias": True}, {"stride": (1, 2)}, {"padding_mode": "reflect"}],
)
def test_other_convolutions_are_left_alone(change):
    plain = {"kernel_size": 3, "padding": 1, "bias": False}
    assert suits(nn.Conv2d(64, 64, **plain))
    assert not suits(nn.Conv2d(64, 64, **plain | change))


def test_tiles_keep_their_precision_within_a_bfloat16_step():
    torch.manual_seed(0)
    tiled, images = TiledConv2d(5, 7, 3, 1, 1, bias=False), torch.randn(3, 5, 8, 8).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = tiled(images)
    assert found.dtype == torch.bfloat16
    assert_near(found, nn.Conv2d.forward(tiled, images.float()), 2**-8)


def built(name, size, role="trained"):
    network = Network(Shape(architecture=name, size=size, mean=(0.5,) * 3, std=(0.25,) * 3, role=role))
    network.body.load_state_dict(
        timm.create_model(name, num_classes=0, img_size=size if "vit" in name else None).state_dict()
    )
    return network


@pytest.mark.skipif(not speedups.cpu_has_bfloat16(), reason="this processor has no bfloat16")
@pytest.mark.parametrize("name", ["test_vit", "test_convnext"])
def test_a_frozen_network_in_bfloat16_has_nearly_the_same_features_in_any_batch(name):
    torch.manual_seed(0)
    plain, images = built(name, 64, "frozen"), 255 * torch.rand(3, 3, 64, 64)
    for key, weight in plain.named_parameters():
        if key.endswith("gamma"):
            nn.init.ones_(weight)
    speedups.round_weights(plain.body)
    fast = copy.deepcopy(plain).place("cpu")
    with torch.no_grad():
        assert 0 < (fast(images) - plain(images)).norm() < 0.01 * plain(images).norm()
        assert_near(fast(images[1:2]), fast(images)[1:2], 1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["resnet18", "test_vit"])
def test_an_accelerated_network_has_the_same_features_and_gradients(name, dtype, monkeypatch):
    monkeypatch.setattr(speedups, "cpu_has_bfloat16", lambda: dtype == torch.bfloat16)
    torch.manual_seed(0)
    plain = built(name, 48)
    for layer in plain.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)
    fast = copy.deepcopy(plain).place("cpu")
    images, direction = 255 * torch.rand(3, 3, 48, 48), torch.randn(plain.blocks()[0].width)
    assert_near(fast(images), plain(images), 1e-4)
    with torch.no_grad():
        assert_near(fast(images), plain(images), 1e-4)
    gradients = []
    for network in (fast, plain):
        (network(images) @ direction).sum().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in network.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-2 * gradients[1].norm()


@pytest.mark.parametrize("forward", [lambda self, x: x[:, :1], lambda self, x: self.renamed(x)])
def test_a_speedup_that_no_longer_fits_its_library_is_left_out(forward, monkeypatch):
    def last_block():
        return type(built("test_vit", 32).place("cpu").body.blocks[-1])

    assert last_block() is speedups._FirstTokenBlock
    monkeypatch.setattr(speedups._FirstTokenBlock, "forward", forward)
    assert last_block() is speedups.Block
