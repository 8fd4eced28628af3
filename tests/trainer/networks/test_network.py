import pytest
import torch
import torch.nn.functional as F

from kcnn.errors import KcnnError
from kcnn.trainer.networks import FAMILIES, preset
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.convolution import conv_pool
from kcnn.trainer.networks.layers import fold_gradients, gradient_filters
from kcnn.trainer.networks.network import Network


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(
    ("size", "kernel", "pool"), [((30, 30), 16, 5), ((31, 31), 12, 5), ((20, 20), 11, 2), ((23, 34), 11, 3)]
)
def test_the_fourier_form_matches_conv2d_with_its_gradient(size, kernel, pool, monkeypatch):
    x, weight = random(3, 5, *size), random(4, 5, kernel, kernel).requires_grad_()
    slow = F.max_pool2d(F.conv2d(x, weight), pool)
    monkeypatch.delattr(F, "conv2d")
    quick = conv_pool(x, weight, 1, 0, pool)
    torch.testing.assert_close(quick, slow)
    upstream = random(*slow.shape)
    torch.testing.assert_close(
        torch.autograd.grad(quick, weight, upstream), torch.autograd.grad(slow, weight, upstream)
    )


@pytest.mark.parametrize(("kernel", "stride", "padding", "pool"), [(12, 1, 1, 2), (3, 2, 1, 1), (17, 1, 0, 1)])
def test_conv_pool_matches_conv2d_whichever_form_it_takes(kernel, stride, padding, pool):
    x, weight = random(2, 3, 17, 17), random(4, 3, kernel, kernel)
    slow = F.max_pool2d(F.conv2d(x, weight, stride=stride, padding=padding), pool)
    torch.testing.assert_close(conv_pool(x, weight, stride, padding, pool), slow)


@pytest.mark.parametrize("channels", [1, 3])
def test_folded_filters_see_the_gradient_planes(channels):
    x, weight = random(2, channels, 9, 11), random(4, channels + 2, 4, 4)
    planes = torch.cat([x, F.conv2d(x, gradient_filters(channels).double(), padding=1)], 1)
    torch.testing.assert_close(
        F.conv2d(x, fold_gradients(weight), padding=1), F.conv2d(planes, weight), atol=1e-6, rtol=0
    )


def test_the_papers_networks_have_its_shapes():
    mnist, large = Network(preset("paper-mnist", 28, 28, 1), 10), Network(preset("paper-140", 140, 140, 3), 102)
    assert [tuple(block.weight.shape) for block in mnist.body.blocks] == [
        (50, 1, 7, 7),
        (128, 50, 5, 5),
        (200, 128, 5, 5),
    ]
    assert [tuple(block.weight.shape) for block in large.body.blocks] == [(16, 5, 16, 16), (256, 16, 6, 6)]
    assert (mnist.q, large.q) == (200, 4096)
    assert (large.body.blocks[1].filters().flatten(2).abs().sum(2) > 0).sum(1).unique().tolist() == [8]


@pytest.mark.parametrize("name", ["compact", "compact-small", "compact-large"])
@pytest.mark.parametrize("size", [(1, 1), (16, 16), (28, 28), (64, 64), (33, 200), (256, 256)])
@pytest.mark.parametrize("pooling", ["grid", "average"])
def test_compact_takes_any_input_size(name, size, pooling):
    architecture = FAMILIES["compact"].pooled(preset(name, *size, 3), pooling)
    network = Network(architecture, 4).eval()
    assert network(torch.zeros(2, *size, 3, dtype=torch.uint8)).shape == (2, 4)
    assert network.q <= 8192
    assert Architecture.from_dict(architecture.to_dict()) == architecture


def test_an_input_too_small_for_the_network_is_refused():
    with pytest.raises(KcnnError, match="too few for paper-140"):
        preset("paper-140", 20, 20, 3).shapes()
