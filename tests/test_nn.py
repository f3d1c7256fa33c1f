"""`srcad.nn` against loops that spell out each definition. The rule table checks the slopes too."""

import itertools

import numpy as np
import pytest
from scipy import special

import srcad
from srcad import nn
from tests.reference import BACKENDS, is_compiled


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def looped_conv2d(x, w, stride, padding, dilation):
    x = np.pad(x, [(0, 0), (0, 0), *[(p, p) for p in padding]])
    span = [d * (k - 1) + 1 for d, k in zip(dilation, w.shape[2:], strict=True)]
    starts = [range(0, x.shape[2 + k] - span[k] + 1, stride[k]) for k in (0, 1)]
    out = np.zeros((len(x), len(w), *map(len, starts)))
    for (i, top), (j, left) in itertools.product(*map(enumerate, starts)):
        patch = x[:, :, top : top + span[0] : dilation[0], left : left + span[1] : dilation[1]]
        out[:, :, i, j] = np.einsum("nchw,ochw->no", patch, w)
    return out


SETTINGS = [((1, 1), (0, 0), (1, 1)), ((2, 3), (1, 2), (1, 1)), ((2, 1), (3, 0), (2, 3))]


@pytest.mark.parametrize("settings", SETTINGS)
def test_conv2d_is_a_cross_correlation(rng, settings):
    x, w = rng.normal(size=(2, 3, 8, 7)), rng.normal(size=(4, 3, 3, 2))
    np.testing.assert_allclose(nn.conv2d(x, w, *settings), looped_conv2d(x, w, *settings))


@pytest.mark.parametrize("settings", SETTINGS)
def test_conv2d_transpose_is_the_transpose(rng, settings):
    stride, padding, dilation = settings
    y, w = rng.normal(size=(2, 4, 5, 4)), rng.normal(size=(4, 3, 3, 2))
    spread = nn.conv2d_transpose(y, w, stride, padding, np.subtract(stride, 1), dilation)
    x = rng.normal(size=spread.shape)
    assert np.vdot(spread, x) == pytest.approx(np.vdot(y, looped_conv2d(x, w, *settings)))


def block_diagonal(w, groups):
    """The filters of a grouped convolution, as those of an ordinary one."""
    dense = np.zeros((groups, len(w) // groups, groups, *w.shape[1:]))
    for k, block in enumerate(np.split(w, groups)):
        dense[k, :, k] = block
    return dense.reshape(len(w), -1, *w.shape[2:])


@pytest.mark.parametrize(
    "settings", [*SETTINGS, ((1, 1), (4, 1), (2, 1)), ((1, 1), (1, 1), (1, 2))]
)
@pytest.mark.parametrize(("groups", "filters"), [(2, 6), (4, 4), (4, 8)])
def test_groups(rng, settings, groups, filters):
    x, w = rng.normal(size=(3, 4, 40, 37)), rng.normal(size=(filters, 4 // groups, 3, 2))
    out, pullback = srcad.vjp(lambda x, w: nn.conv2d(x, w, *settings, groups), x, w)
    dense = nn.conv2d(x, block_diagonal(w, groups), *settings)
    np.testing.assert_allclose(out, dense, atol=1e-12)
    g, other_x, other_w = (rng.normal(size=each.shape) for each in (out, x, w))
    d_x, d_w = pullback(g)
    for found, pair in (
        (np.vdot(d_x, other_x), (other_x, w)),
        (np.vdot(d_w, other_w), (x, other_w)),
    ):
        moved = nn.conv2d(pair[0], block_diagonal(pair[1], groups), *settings)
        assert found == pytest.approx(np.vdot(g, moved))


def test_depthwise_confines_a_nan_to_its_windows():
    x, w = np.ones((1, 2, 4, 4), "f"), np.ones((2, 1, 2, 2), "f")
    x[0, 0, 1, 0] = np.nan
    out = nn.conv2d(x, w, groups=2)
    assert out.dtype == np.float32 and np.argwhere(np.isnan(out))[:, 2:].tolist() == [
        [0, 0],
        [1, 0],
    ]
    gradient = srcad.grad(lambda w: nn.conv2d(x, w, groups=2)[..., 1:].sum())(w)
    assert np.all(gradient == 6)


@pytest.mark.parametrize("groups", [1, 2])
def test_same_padding_puts_the_odd_row_last(rng, groups):
    x, w = rng.normal(size=(1, 2, 5, 6)), rng.normal(size=(2, 2 // groups, 4, 3))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (2, 2)])
    expected = looped_conv2d(padded, block_diagonal(w, groups), (1, 1), (0, 0), (1, 2))
    np.testing.assert_allclose(nn.conv2d(x, w, 1, "same", (1, 2), groups), expected)
    srcad.check_grad(lambda x, w: nn.conv2d(x, w, 1, "same", (1, 2), groups), x, w, wrt=(0, 1))


def test_conv1d(rng):
    x, w = rng.normal(size=9), rng.normal(size=3)
    out = nn.conv1d(x[None, None], w[None, None], stride=2, padding=1)
    np.testing.assert_allclose(out[0, 0], np.correlate(x, w, "same")[::2])


def test_gelu():
    x = np.array([-30.0, -3.0, 0.0, 0.7, 1e200])
    np.testing.assert_allclose(nn.gelu(x), x * special.ndtr(x), rtol=1e-12)
    y = x[1:4]
    inner = np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)
    np.testing.assert_allclose(nn.gelu(y, "tanh"), y * (1 + np.tanh(inner)) / 2)
    for approximate in ("none", "tanh"):
        assert nn.gelu(y.astype("f"), approximate).dtype == np.float32
        with np.errstate(all="ignore"):
            slopes = srcad.grad(lambda x, how: nn.gelu(x, how).sum())(x, approximate)
        np.testing.assert_allclose(slopes[[0, 2, 4]], [0, 0.5, 1], atol=1e-100)


@pytest.mark.parametrize("backend", BACKENDS)
def test_layer_norm_and_cross_entropy(rng, backend):
    x, gain, labels = rng.normal(size=(2, 3, 4)), rng.normal(size=4), rng.integers(4, size=(2, 3))
    scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(nn.layer_norm(x, gain, 1.0), scaled * gain + 1)
    hot = nn.one_hot(labels, 4)
    x[0, 0, (labels[0, 0] + 1) % 4] = -np.inf
    derivative = srcad.value_and_grad(nn.cross_entropy, backend=backend)
    for given in (labels, hot):
        value, gradient = derivative(x, given)
        assert value == pytest.approx(-special.log_softmax(x, -1)[hot > 0].mean())
        np.testing.assert_allclose(gradient, (special.softmax(x, -1) - hot) / 6)
        assert is_compiled(derivative, x, given), srcad.explain(derivative, x, given)


def energy(x, w):
    return np.sum(nn.conv2d(x, w, padding=1) ** 2)


def test_a_batch_larger_than_one_chunk(rng):
    x, w = rng.normal(size=(7, 8, 24, 24)), rng.normal(size=(2, 8, 3, 3))
    d_x, d_w = srcad.grad(energy, wrt=(0, 1))(x, w)
    expected = np.sum(looped_conv2d(x, w, (1, 1), (1, 1), (1, 1)) ** 2)
    # Euler's identity for a quadratic form.
    assert [energy(x, w), np.vdot(d_x, x) / 2, np.vdot(d_w, w) / 2] == pytest.approx([expected] * 3)


def test_only_the_wanted_gradient_is_computed(rng):
    x, w = rng.normal(size=(1, 2, 4, 4)), rng.normal(size=(2, 2, 3, 3))
    text = srcad.source(srcad.grad(energy, wrt="w"), x, w)
    assert "conv2d_filter_gradient" in text
    assert "conv2d_input_gradient" not in text


def test_an_empty_batch():
    d_x, d_w = srcad.grad(energy, wrt=(0, 1))(np.ones((0, 2, 4, 4)), np.ones((3, 2, 3, 3)))
    assert d_x.shape == (0, 2, 4, 4)
    np.testing.assert_array_equal(d_w, np.zeros((3, 2, 3, 3)))


@pytest.mark.parametrize(
    ("pool", "reduce", "fill"), [(nn.max_pool2d, np.max, -np.inf), (nn.avg_pool2d, np.mean, 0)]
)
def test_pooling_with_overlap_and_padding(rng, pool, reduce, fill):
    x = rng.normal(size=(2, 2, 6, 5)) - 3
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    out = pool(x, (3, 2), stride=(2, 1), padding=1)
    assert out.shape == (2, 2, 3, 6)
    for i, j in np.ndindex(3, 6):
        expected = reduce(padded[:, :, 2 * i : 2 * i + 3, j : j + 2], axis=(2, 3))
        np.testing.assert_allclose(out[:, :, i, j], expected)


def test_pooling_integers():
    x = np.full((1, 1, 2, 2), 200, np.uint8)
    assert nn.avg_pool2d(x, 2).item() == 200
    assert nn.max_pool2d(-x.astype(int), 2, padding=1).tolist() == [[[[-200] * 2] * 2]]


def pooled(x):
    return np.sum(nn.max_pool2d(x, 2, stride=1))


def test_ties_in_a_window_share_its_gradient():
    x = np.array([[[[1.0, 1.0, 0.0], [0.0, 0.0, 0.0]]]])
    assert srcad.grad(pooled)(x).tolist() == [[[[0.5, 1.5, 0], [0, 0, 0]]]]


def rectified(x):
    return np.sum(nn.relu(x))


def test_relu_has_slope_zero_at_zero():
    assert srcad.grad(rectified)(np.array([-1.0, 0.0, 2.0])).tolist() == [0, 0, 1]


def saturated(x):
    return np.sum(nn.sigmoid(x) + nn.softplus(x)) + nn.softmax(x)[0] + nn.log_softmax(x)[0]


@pytest.mark.filterwarnings("error")
def test_saturation_is_finite_and_quiet():
    value, slope = srcad.value_and_grad(saturated)(np.array([-800.0, 800.0]))
    assert (value, slope.tolist()) == (-799, [1, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations(rng, dtype):
    x = rng.uniform(0.1, 5, (2, 3)).astype(dtype)
    for found, expected in [
        (nn.sigmoid(-x), special.expit(-x)),
        (nn.softplus(x), np.log1p(np.exp(x))),
        (nn.rsqrt(x), x**-0.5),
        (nn.softmax(x), special.softmax(x, -1)),
        (nn.log_softmax(x, axis=0), special.log_softmax(x, 0)),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-5, strict=True)


def cross_entropy(logits, labels):
    return -np.sum(nn.one_hot(labels, 3) * nn.log_softmax(logits))


def test_labels_have_no_gradient(rng):
    logits, labels = rng.normal(size=(2, 3)), np.array([2, 0])
    d_logits, d_labels = srcad.grad(cross_entropy, wrt=(0, 1))(logits, labels)
    np.testing.assert_allclose(d_logits, special.softmax(logits, 1) - np.eye(3)[labels])
    np.testing.assert_array_equal(d_labels, np.zeros(2, int), strict=True)


IMAGES, FILTERS = np.ones((1, 2, 4, 4)), np.ones((2, 2, 3, 3))


@pytest.mark.parametrize(
    ("function", "args", "error", "message"),
    [
        (nn.conv2d, (IMAGES[0], FILTERS), ValueError, r"x must have the axes \(batch"),
        (nn.conv2d, (IMAGES, FILTERS[:, :1]), ValueError, "has 2 channels, but w .* takes 1"),
        (nn.conv2d, (IMAGES, FILTERS, 0), ValueError, "stride must be at least 1"),
        (nn.conv2d, (IMAGES, FILTERS, None), TypeError, "stride must be an integer or a pair"),
        (nn.conv2d, (IMAGES, FILTERS, 1, 1.5), TypeError, "padding must be an integer"),
        (nn.conv2d, (IMAGES, FILTERS, 1, "full"), ValueError, 'must be "same", "valid"'),
        (
            nn.conv2d,
            (np.ones((1, 1, 4, 4)), np.ones((1, 1, 2, 2)), 2, "same"),
            ValueError,
            "stride",
        ),
        (
            nn.conv2d,
            (np.ones((1, 4, 4, 4)), np.ones((3, 2, 2, 2)), 1, 0, 1, 2),
            ValueError,
            "divides",
        ),
        (nn.conv1d, (np.ones((1, 4)), np.ones((1, 1, 2))), ValueError, "batch, channels, length"),
        (nn.gelu, (1.0, "erf"), ValueError, "approximate"),
        (nn.layer_norm, (np.ones(3), (3,)), TypeError, "axis="),
        (nn.cross_entropy, (np.ones((2, 3)), [0, -1]), ValueError, r"range\(3\), not -1"),
        (nn.cross_entropy, (np.ones((2, 3)), [0]), ValueError, r"class numbers of shape \(2,\)"),
        (nn.cross_entropy, (np.ones((2, 3)), [[0], [1]]), ValueError, "one axis fewer"),
        (nn.conv2d, (IMAGES, FILTERS, 1, 0, 2), ValueError, "does not fit"),
        (nn.conv2d_transpose, (IMAGES, FILTERS, 2, 0, 2), ValueError, "output_padding"),
        (nn.conv2d_transpose, (IMAGES, FILTERS, 1, 3), ValueError, "leaves images of size"),
        (nn.max_pool2d, (IMAGES, 2, 1, 2), ValueError, "more than half the window"),
        (nn.avg_pool2d, (IMAGES, 5), ValueError, "does not fit"),
        (nn.one_hot, ([0, 3], 3), ValueError, r"range\(3\), not 3"),
        (nn.one_hot, ([0.5], 3), ValueError, "whole numbers"),
        (nn.one_hot, ([0], 2.0), ValueError, "depth must be an integer"),
    ],
)
def test_bad_arguments(function, args, error, message):
    with pytest.raises(error, match=message):
        function(*args)
