import cmath

import numpy as np
import pytest

import srcad
from tests.compiler.backends.native.checking import assert_slope, check, computed, only_machine_code

RNG = np.random.default_rng(0)


def complex_normal(*shape):
    return RNG.normal(size=shape) + 1j * RNG.normal(size=shape)


def ladder(values):
    total = 0.0
    for step in range(40):
        s, impedance = 2j * cmath.pi * (0.1 + step / 40), complex(50)
        for k in range(len(values)):
            impedance = 1 / (1 / (impedance + s * values[k]) + s * 0.01)
        size, phase = cmath.polar(cmath.sqrt(impedance) * cmath.exp(-s) + cmath.log(impedance))
        total += size * phase + abs(cmath.rect(size, phase / 2) ** 3 - cmath.tanh(s * values[0]))
    return total


def transfer_matrices(depths):
    m = np.eye(2, dtype=complex)
    for k in range(len(depths)):
        n = 1.5 + 0.001j * k
        c, s = np.cos(n * depths[k]), np.sin(n * depths[k])
        m = m @ np.array([[c, -1j * s / n], [-1j * n * s, c]])
    return abs(np.linalg.solve(m, np.array([1, 2j]))[0] + np.linalg.det(m + 1) + np.trace(m)) ** 2


def split_step(potential):
    k = np.fft.fftfreq(len(potential))
    psi = np.exp(-(np.linspace(-3, 3, len(potential)) ** 2)) + 0j
    for _ in range(40):
        psi = psi * np.exp(-0.1j * (potential + np.abs(psi) ** 2))
        psi = np.fft.ifft(np.exp(-1j * k**2) * np.fft.fft(psi))
    return np.sum(np.fft.fftshift(psi).real * potential)


def real_transforms(image):
    spectrum = np.fft.rfft2(image, norm="ortho")
    rows = np.fft.irfft(spectrum * spectrum, 9, axis=0, norm="forward")
    return (
        np.sum(rows**2) + np.sum(np.abs(np.fft.rfft(image, 21))) + np.fft.fft(image, 3)[1, 1].imag
    )


def parts_in_place(z):
    z = z.copy()
    for _ in range(50):
        z.real[1:] += 0.01 * z.imag[:-1] ** 2
        z[::2] *= np.conj(z[1::2]) ** 0.01
        z[0] -= 0.01 * z[-1]
    return np.sum(np.angle(z) * z.imag) + abs(np.mean(z)) + np.vdot(z, np.cumsum(z)).real


def swapped_and_listed(z):
    old, new, history = z.copy(), z * 1j, []
    for _ in range(45):
        old[1:-1] = 0.3 * (new[2:] + new[:-2]) - old[1:-1] * np.where(new[1:-1].real > 0, 0.9, 0.8j)
        old, new = new, old
        history.append(new[3] ** 2)
    return np.sum(np.abs(np.array(history))) + np.abs(new.reshape(2, -1)[[1, 0, 1]]).sum()


def large_products(a):
    b = a.conj().T @ a + a.real.T @ a
    return np.sum(np.abs(b @ b[0]) ** 2) / 1e6 + (a @ a.T)[1, 2].imag


def factorizations(a):
    h = a @ a.conj().T + np.eye(len(a))
    sign, size = np.linalg.slogdet(a)
    total = np.linalg.solve(a, a[0]).sum() + np.linalg.inv(h)[0, 1] + np.linalg.cholesky(h)[3, 1]
    return abs(total + sign) + size + np.linalg.eigvalsh(h)[0]


def one_number(z):
    return abs(z * z + 1 / z - z**-2 + np.sinh(z))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (ladder, RNG.uniform(1, 2, 5)),
        (transfer_matrices, RNG.uniform(1, 2, 40)),
        (split_step, RNG.normal(size=50)),
        (real_transforms, RNG.normal(size=(6, 10))),
        (parts_in_place, complex_normal(20)),
        (swapped_and_listed, complex_normal(44)[::2]),
        (large_products, complex_normal(30, 20)),
        (factorizations, complex_normal(6, 6)),
        (one_number, 0.3 - 1.2j),
    ],
)
def test_gradient(function, x):
    check(function, x)


def test_lengths_known_only_at_run_time():
    derivative = srcad.grad(real_transforms, backend="native")
    for shape in (5, 8), (7, 11), (4, 6):
        x = RNG.normal(size=shape)
        assert_slope(real_transforms, derivative(x), x)


def test_second_derivative():
    x, v = RNG.uniform(1, 2, 5), RNG.normal(size=5)
    with only_machine_code():
        found = srcad.hvp(ladder, backend="native")(x, v)
    gradient = srcad.grad(ladder)
    np.testing.assert_allclose(
        found, (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)) / 2e-6, 1e-5
    )


def test_single_precision_keeps_its_dtype():
    def function(z, w):
        return z * w + np.exp(z) / w, np.abs(z), w * w

    z, w = complex_normal(40).astype(np.complex64), np.complex64(1 + 2j)
    for found, expected in zip(computed(function, z, w), function(z, w), strict=True):
        assert type(found) is type(expected) and found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, 1e-5)


def test_sizes_and_quotients_at_the_edges_of_the_range():
    def function(z):
        return np.abs(z), z[:6] / (z[:6] * 1j)

    z = np.array([3 + 4j, 3e300 - 4e300j, 3e-300 + 4e-300j, 1e-200 + 1e200j, 1e-120, -2e130j])
    z = np.append(z, [0, 5e-324j, complex(np.inf, np.nan), complex(np.nan, 1)])
    with only_machine_code():
        found = computed(function, z)
    for own, expected in zip(found, function(z), strict=True):
        np.testing.assert_allclose(own, expected, 1e-15)


def test_the_sign_of_a_zero_chooses_the_side_of_a_cut():
    def function(z, k):
        return np.sqrt(k * z), np.log(np.conj(z)), np.angle(-z), np.sqrt(z + k)

    z = np.array([4, -4, complex(4, -0.0), complex(-4, -0.0)])
    np.testing.assert_allclose(computed(function, z, -1.0), function(z, -1.0), 1e-15)


@pytest.mark.parametrize(
    ("function", "z", "error"),
    [
        (lambda z: cmath.exp(z), 1000 + 1j, OverflowError),
        (lambda z: cmath.log(z), 0j, ValueError),
        (lambda z: 1 / z, 0j, ZeroDivisionError),
        (lambda z: z**-1.5, 0j, ZeroDivisionError),
        (lambda z: abs(z), 1.5e308 + 1.5e308j, OverflowError),
    ],
)
def test_python_raises_what_it_would(function, z, error):
    with pytest.raises(error):
        computed(function, z)


def test_entries_that_lie_an_odd_distance_apart():
    records = np.zeros(8, [("z", complex), ("x", float)])
    records["z"] = complex_normal(8)
    derivative = srcad.grad(lambda z: np.sum(np.abs(z) ** 2), backend="native")
    for z in complex_normal(16)[::2], complex_normal(8)[::-1], records["z"], records["z"][::-1]:
        np.testing.assert_allclose(derivative(z), 2 * z)
