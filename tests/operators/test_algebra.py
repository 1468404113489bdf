"""Einsum, Det and Fourier transforms, against NumPy."""

import numpy as np
import pytest

from support import Builder


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [[2, 3, 4, 5], [2, 3, 6, 5]]),
        ("ba", [[2, 3]]),
        ("aB, Bc", [[2, 3], [3, 4]]),
        ("bA", [[2, 3]]),
        ("iij,jk->ki", [[3, 3, 2], [2, 4]]),
        ("ij,kl->", [[2, 3], [4, 5]]),
        ("...ij,...jk", [[4, 1, 2, 3], [5, 3, 2]]),
        ("i...j,j->...i", [[2, 3, 4, 5], [5]]),
        ("ij,ij->i", [[4, 1], [4, 3]]),
        ("ab,cd,bc,de->ea", [[2, 3], [4, 5], [3, 4], [5, 6]]),
        (",i->i", [[], [3]]),
        ("ij,jk->ik", [[2, 0], [0, 3]]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_einsum(agree, equation, shapes, dtype):
    g = Builder()
    y = g.op("Einsum", *(g.input(shape, dtype) for shape in shapes), equation=equation)
    agree(g, y, [np.asarray(np.einsum(equation, *g.inputs.values()))])


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ("ij", "fewer terms"),
        ("ij,jk,k", "more terms"),
        ("ij,ik", "lengths 2 and 3"),
        ("i,jk", "does not fit"),
        ("ij,jk->ii", "twice"),
        ("ij,jk->z", "no input has"),
        ("i1,jk", "only letters"),
    ],
)
def test_bad_equations_are_refused(failure, equation, cause):
    g = Builder()
    assert cause in failure(g, g.op("Einsum", g.input([2, 3]), g.input([3, 4]), equation=equation))


@pytest.mark.parametrize("order", [1, 3, 12])
def test_determinants(agree, order):
    g = Builder()
    x = g.random([6, order, order])
    x[0, :, 0] = 0
    x[1] = np.eye(order)[::-1]
    agree(g, g.op("Det", g.feed(x)), [np.linalg.det(x)], kernel=order == 12)


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [1, 7, 10, 521, 1000, 4096])
def test_fourier_transforms(agree, length):
    g = Builder()
    real, pairs = g.random([2, 600, 3, 1]), g.random([2, 600, 3, 2])
    x, z, values = g.feed(real), g.feed(pairs), pairs[..., 0] + 1j * pairs[..., 1]
    outputs = [g.op("DFT", x, length, 1, onesided=1), g.op("DFT", z, length, 1), g.op("DFT", z, length, 1, inverse=1)]
    outputs.append(g.op("DFT", z, length, 1, inverse=1, onesided=1))
    expected = [parts(np.fft.rfft(real[..., 0], length, 1)), parts(np.fft.fft(values, length, 1))]
    expected += [parts(np.fft.ifft(values, length, 1)), np.fft.irfft(values, length, 1)[..., None].astype(np.float32)]
    agree(g, outputs, expected)
