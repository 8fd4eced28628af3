"""Compute convolutions with fewer multiplications, by Fourier or Winograd transforms in standard operators.

Down the image, a filter's taps become one product for each frequency (Fourier) or evaluation point (Winograd). Across
the image, the taps stay a 1-D convolution, with one group for each frequency or point. Both changes of basis are matrix
products. These layers need floating point, because the inverse transform cancels large terms.
"""

from dataclasses import dataclass

import numpy as np

from kcnn.export.builder import Builder
from kcnn.export.chain import Array, Convolution

FOURIER_TAPS = 8
"""Filters of at least this height use Fourier. Lower filters, down to `WINOGRAD_TAPS`, use Winograd."""
WINOGRAD_TAPS = 4
WINOGRAD_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3, -1 / 3)
"""Infinity is a tenth evaluation point. Rounding error grows quickly with further points."""


@dataclass(frozen=True)
class Transform:
    """The matrices that compute `rows` outputs y[t] = Σᵢ w[i] x[t + i] of a 1-D convolution from n inputs.

    The identity is y = Σ_g inverse[g]ᵀ (taps[g] w) (forward[g] x).
    A complex number takes b = 2 real components, and its product is a 2 x 2 matrix.
    """

    forward: Array
    """This matrix [groups, b, n] transforms the inputs."""
    taps: Array
    """This matrix [groups, b, b, filter height] transforms the filter."""
    inverse: Array
    """This matrix [groups, b, rows] turns the products into outputs."""
    tiles: int
    """This many tiles of `rows` outputs go through the graph together."""


def transform_for(conv: Convolution, form: str) -> Transform | None:
    """Return the transform that `form` applies to this layer, or None if the layer stays a direct convolution."""
    if conv.layer.depthwise or conv.layer.stride > 1:
        return None
    return (_fourier(conv) if "fourier" in form else None) or (_winograd(conv) if "winograd" in form else None)


def _pooled_rows(conv: Convolution) -> int:
    """Return the height of the layer's output, after its max-pool."""
    taps: int = conv.weight.shape[2]
    return (conv.size[0] + 2 * conv.layer.padding - taps + 1) // conv.layer.pool


def _fourier(conv: Convolution) -> Transform | None:
    """Return a discrete Fourier transform for the layer, or None if its filters or its output are too low.

    The frequencies are odd multiples of π/n. All of them are complex, so all groups have one size.
    """
    taps, pool, pooled = conv.weight.shape[2], conv.layer.pool, _pooled_rows(conv)
    if taps < FOURIER_TAPS or pooled * pool < taps:
        return None
    # Longer tiles overlap less, but cost more to invert and outgrow the cache. Four filter heights are fastest.
    strips = -(-pooled * pool // (4 * taps))
    rows = -(-pooled // strips) * pool
    groups = (rows + taps) // 2
    angles = np.pi * np.outer(np.arange(groups) + 0.5, np.arange(2 * groups)) / groups
    cos, sin = np.cos(angles), np.sin(angles)
    forward = np.stack([cos, sin], 1)
    products = np.stack([forward, np.stack([-sin, cos], 1)], 1)
    return Transform(forward, products[..., :taps], forward[..., :rows] / groups, tiles=1)


def _winograd(conv: Convolution) -> Transform | None:
    """Return a Winograd transform for the layer, or None if the height of its filters or its output does not suit.

    The transform is Toom-Cook's product of polynomials, transposed. It is real, so it halves Fourier's multiplications.
    """
    taps, pool, pooled = conv.weight.shape[2], conv.layer.pool, _pooled_rows(conv)
    rows = min((len(WINOGRAD_POINTS) + 2 - taps) // pool, pooled) * pool
    if not WINOGRAD_TAPS <= taps < FOURIER_TAPS or rows < 3:
        return None
    n = rows + taps - 1

    def powers(count: int) -> Array:
        """Return the first `count` powers of each evaluation point. The last row is for infinity."""
        return np.vstack([np.vander(WINOGRAD_POINTS[: n - 1], count, increasing=True), np.eye(count)[-1]])

    forward = np.linalg.inv(powers(n)).T.astype(np.float64)
    return Transform(forward[:, None], powers(taps)[:, None, None], powers(rows)[:, None], -(-pooled * pool // rows))


def pooled_convolution(g: Builder, x: str, conv: Convolution, transform: Transform) -> str:
    """Add the convolution, max-pool and bias of `conv` on `x` [batch, in, H, W], computed through `transform`."""
    g.scope += "/transform"
    (outputs, inputs, _, across), (height, width) = conv.weight.shape, conv.size
    padding, pool, tiles = conv.layer.padding, conv.layer.pool, transform.tiles
    groups, b, n = transform.forward.shape
    rows, columns, pooled = transform.inverse.shape[2], width + 2 * padding - across + 1, _pooled_rows(conv)
    filters = np.einsum("gabi,ocij->gaobcj", transform.taps, conv.weight)
    weight = g.constant(filters.reshape(groups * b * outputs, b * inputs, 1, across))

    x = g.reshape(g.op("Transpose", x, perm=[0, 2, 1, 3]), height, inputs * width)
    strips = []
    for top in range(0, pooled * pool, rows * tiles):
        # Lay each tile's basis over the padded image, then keep only the rows that exist and are used.
        basis = np.zeros((groups, b, tiles, top + tiles * rows + n + padding + height))
        for tile in range(tiles):
            basis[:, :, tile, top + tile * rows :][..., :n] = transform.forward
        first = min(max(top - padding, 0), height - 1)
        last = min(max(top + (tiles - 1) * rows + n - padding, first + 1), height)
        y = x if last - first == height else g.op("Slice", x, [first], [last], [1])
        y = g.op("MatMul", basis[..., padding + first : padding + last].reshape(groups * b * tiles, -1), y)
        if tiles > 1:
            y = g.op("Transpose", g.reshape(y, groups * b, tiles, inputs, width), perm=[0, 1, 3, 2, 4])
        y = g.op("Conv", g.reshape(y, groups * b * inputs, tiles, width), weight, group=groups, pads=[0, padding] * 2)

        kept = min(rows // pool, pooled - top // pool)
        inverse = transform.inverse.reshape(groups * b, rows).T[: kept * pool]
        y = g.op("MatMul", inverse, g.reshape(y, groups * b, outputs * tiles * columns))
        y = _max_pool(g, y, kept, outputs * tiles, columns, pool)
        y = g.op("Transpose", g.reshape(y, kept, outputs, tiles, columns // pool), perm=[0, 2, 3, 1, 4])
        strips.append(g.reshape(y, outputs, tiles * kept, columns // pool))

    y = strips[0] if len(strips) == 1 else g.op("Concat", *strips, axis=2)
    if tiles > 1 and tiles * rows > pooled * pool:
        y = g.op("Slice", y, [0], [pooled], [2])
    return g.op("Add", y, conv.bias[:, None, None])


def _max_pool(g: Builder, y: str, rows: int, planes: int, columns: int, pool: int) -> str:
    """Max-pool `y` [batch, rows * pool, planes * columns] in that layout, since a transpose would cost more."""
    if pool == 1:
        return y
    if rows == 1 and columns % pool == 0:  # ReduceMax has no fast path for a single row.
        return g.max_pool(g.reshape(y, 1, pool, planes * columns), pool)
    y = g.op("ReduceMax", g.reshape(y, pool, planes * columns), [1])
    return g.op("MaxPool", g.reshape(y, 1, rows * planes, columns), kernel_shape=[1, pool], strides=[1, pool])
