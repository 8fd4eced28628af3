"""Convolutions that are faster than `conv2d` to train on a CPU, with the same results and gradients.

The Fourier form rests on one identity: the circular cross-correlation of x with w has the spectrum X · conj(W), and its
first `side - kernel + 1` values do not wrap round.
"""

from typing import Any

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor


def conv_pool(x: Tensor, weight: Tensor, stride: int, padding: int, pool: int, bias: Tensor | None = None) -> Tensor:
    """Return `max_pool2d(conv2d(x, weight, ...), pool)`, computed in whichever form is fastest for these shapes."""
    if weight.shape[2:] == x.shape[2:] and not padding:
        return F.linear(x.flatten(1), weight.flatten(1), bias)[:, :, None, None]
    suits_fft = weight.shape[2] >= 11 and len(weight) % 2 == 0 and stride == 1 and pool > 1
    if suits_fft and x.device.type == "cpu" and not x.requires_grad:
        y: Tensor = _FftConvPool.apply(F.pad(x, [padding] * 4), weight, pool)
        return y if bias is None else y + bias[:, None, None]
    y = F.conv2d(x, weight, bias, stride=stride, padding=padding)
    # Pooling is fast only with channels last, and a one-channel input does not give that layout by itself.
    return F.max_pool2d(y.contiguous(memory_format=torch.channels_last), pool) if pool > 1 else y


def depthwise(x: Tensor, weight: Tensor, stride: int, padding: int, bias: Tensor | None = None) -> Tensor:
    """Apply depthwise filters [channels, 1, kh, kw]. With a stride a CPU uses fp32, as bf16 trains 20 times slower."""
    if stride == 1 or x.device.type != "cpu":
        return F.conv2d(x, weight, bias, stride, padding, groups=len(weight))
    with torch.autocast("cpu", enabled=False):
        return F.conv2d(x.to(weight.dtype), weight, bias, stride, padding, groups=len(weight)).to(x.dtype)


class _FftConvPool(torch.autograd.Function):
    """Convolution and max-pool by FFT, for a first layer with an even number of large filters. x gets no gradient.

    Images are processed one at a time, so that their spectra stay in the CPU's cache. Two output maps are computed as
    the real and imaginary parts of one complex map, which is faster than real transforms.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, pool: int) -> Tensor:
        batch, inputs, *sides = x.shape
        outputs, _, kh, kw = weight.shape
        rows, columns = (sides[0] - kh + 1) // pool, (sides[1] - kw + 1) // pool
        height, width = size = [next_fast_len(side, real=True) for side in sides]
        filters = torch.fft.ifft2(torch.complex(weight[0::2], weight[1::2]).transpose(0, 1), s=size).contiguous()
        y = x.new_empty(batch, outputs // 2, rows, columns, 2)
        chosen = torch.empty(y.shape, dtype=torch.long)
        # These index one image's flattened maps [pairs, height, width, 2]: each window's corner, and its rows.
        places = torch.arange(outputs * height * width).view(-1, height, width, 2)
        corners = places[:, : rows * pool : pool, : columns * pool : pool].contiguous()
        down = places[0, :pool, 0, 0]
        spectra = [torch.fft.fft2(image.to(filters.dtype), s=size) for image in x.contiguous()]
        for i, spectrum in enumerate(spectra):
            product = filters[0] * spectrum[0]
            for c in range(1, inputs):
                product.addcmul_(filters[c], spectrum[c])
            maps = torch.view_as_real(torch.fft.ifft2(product, norm="forward"))
            # The maximum down a window vectorises. The best row is then looked up in the best column alone.
            bands = maps[:, : rows * pool, : columns * pool].unflatten(1, (rows, pool)).amax(2)
            y[i], column = bands.unflatten(2, (columns, pool)).max(3)
            tops = corners + 2 * column
            row = maps.flatten().index_select(0, (tops.view(-1, 1) + down).flatten()).view(-1, pool).max(1).indices
            chosen[i] = tops + row.view_as(tops) * (2 * width)
        ctx.save_for_backward(chosen, *spectra)
        ctx.kernel = kh, kw
        return y.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, None]:
        chosen, *spectra = ctx.saved_tensors
        kh, kw = ctx.kernel
        gradient = gradients[0].unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2)
        inputs, height, width = spectra[0].shape
        maps = gradient.new_zeros(gradient.shape[1], height, width, 2)
        total = spectra[0].new_zeros(inputs, *maps.shape[:3])
        for spectrum, values, places in zip(spectra, gradient.flatten(1), chosen.flatten(1), strict=True):
            maps.zero_().view(-1).scatter_(0, places, values)
            total.addcmul_(torch.fft.ifft2(torch.view_as_complex(maps), norm="forward"), spectrum[:, None])
        correlation = torch.view_as_real(torch.fft.ifft2(total)[:, :, :kh, :kw])
        return None, correlation.permute(1, 4, 0, 2, 3).flatten(0, 1), None
