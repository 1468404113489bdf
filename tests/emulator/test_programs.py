"""Whole kernels from NVRTC against the same work in Python."""

import math

import ml_dtypes
import numpy as np
import pytest

from emulator.launcher import Fault, TensorMap, kernels, launch

LANES = np.arange(32)


def run(entry, *arguments, **settings):
    return launch(kernels("programs.cu"), entry, *arguments, **settings)


def collatz_steps(n):
    count = 0
    while n != 1:
        if n % 2 and 3 * n + 1 > 5000:
            break
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count


@pytest.mark.emulator
def test_lanes_diverge_in_a_loop_and_meet_after_it():
    starts = np.arange(1, 129, dtype="u4")
    steps, totals = np.zeros_like(starts), np.zeros_like(starts)
    run("collatz", starts, steps, totals, grid=2, block=64)
    assert steps.tolist() == [collatz_steps(int(n)) for n in starts]
    assert (totals == steps.reshape(4, 32).sum(1).repeat(32) + 32).all()


def test_calls_pass_structs_and_pointers_to_local_memory():
    def expected(i):
        counts, result = [1, 2, 3, 4], -1
        if i % 2:
            counts[i % 4] += 10
            result = int(1.5 * 2 ** (bool(i % 3) + bool((i + 1) % 3))) + i % 6 + 1 + (i if i % 3 else 0)
        return result + 100 * counts[i // 2 % 4]

    out = np.zeros(40, "i4")
    run("calls", out, block=40)
    assert out.tolist() == [expected(i) for i in range(40)]


def test_one_generic_load_reaches_every_space():
    out, slots = np.zeros(32, "i4"), np.array([10000, 20000, 30000], "u8")
    run("spaces", slots.tobytes(), out, shared=128)
    loaded = np.choose(LANES % 4, [1031 - LANES, 2031 - LANES, LANES * (LANES % 3 + 1), 200])
    assert (out == loaded + np.array([2, 3, 5, 7, 11, -13])[LANES % 6] + slots[LANES % 3]).all()


def test_indexed_branch():
    out = np.zeros(32, "i4")
    run("indexed_branch", out)
    assert (out == np.array([11, 10, 100, 10, 0])[LANES % 5]).all()


@pytest.mark.parametrize("seed", [0, 1])
def test_three_dimensions(seed):
    out = np.zeros((24, 45), "u4")
    run("coordinates", out, grid=(2, 3, 4), block=(5, 3, 3), seed=seed)
    assert (out == 100 * np.arange(24)[:, None] + np.arange(45) % 32).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_math_library(dtype):
    random = np.random.default_rng(0)
    values = (random.normal(size=256) * 10.0 ** random.integers(-3, 5, 256)).astype(dtype)
    values[:4] = [-1e6, -3e9, -7e18, -1e30]  # sines of these take the slow path
    out = np.zeros((14, 256), dtype)
    run(f"math_{dtype}", values, out, block=256)
    x = values.astype("f8")
    y, erf = abs(x), np.vectorize(math.erf)
    expected = [np.exp((values / 1000).astype("f8")), np.log(y), np.sin(x), np.cos(x), np.tan(x), np.tanh(x), erf(x)]
    expected += [np.arctan(x), np.cbrt(x), y**-0.5, np.log1p(y), y ** float(np.array(0.3, dtype)), np.fmod(x, 3), x / 7]
    np.testing.assert_allclose(out, expected, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


def test_shuffles_votes_and_reductions():
    x, out = np.random.default_rng(0).integers(-99, 99, 32, "i4"), np.zeros((11, 32), "i4")
    run("exchanges", x, out)
    expected = [
        x[LANES // 8 * 8 + 3 * LANES % 8],
        x[np.where(LANES % 16 < 3, LANES, LANES - 3)],
        x[np.where(LANES + 5 > 31, LANES, LANES + 5)],
        x[LANES ^ 6],
        ((x > 0) << LANES).sum(),
        LANES < 16,
        ((x[:, None] & 3 == x & 3) << LANES).sum(1),
        x.reshape(2, 16).min(1).repeat(16),
        x.view("u4").min(),
        (x > 0).sum(),
        1,
    ]
    np.testing.assert_array_equal(out, np.array(np.broadcast_arrays(*expected)).astype("i4"))


def test_atomics():
    x = np.random.default_rng(0).integers(-999, 999, 200, "i4")
    words, total, tickets = np.zeros(4, "i4"), np.zeros(1, "f4"), np.zeros(200, "u4")
    run("atomics", x, words, total, tickets, grid=4, block=50, seed=3)
    assert words.tolist() == [x.min(), np.bitwise_xor.reduce(x), 0, x.reshape(4, 50).max(1).sum()]
    assert total == x.sum()
    assert sorted(tickets) == sorted(2 * list(range(100)))


@pytest.mark.parametrize("seed", [0, 1])
def test_a_lock_among_the_lanes_of_a_warp(seed):
    total = np.zeros(1, "i4")
    run("lock", np.zeros(1, "i4"), total, grid=2, block=64, seed=seed)
    assert total == 2 * sum(range(64))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_named_barriers(seed):
    out = np.zeros(64, "i4")
    run("named_barriers", out, block=64, seed=seed)
    assert (out[32:] == 6 * LANES[::-1]).all()


def test_lanes_meet_at_different_warp_barriers():
    out = np.zeros(30, "i4")
    run("sync_apart", out)
    assert out.tolist() == [1 - i if i % 2 else 2 * (i + 1) for i in range(30)]


def test_a_short_copy_fills_with_zeros_and_reads_no_further():
    source, out = np.arange(1, 242, dtype="u1"), np.ones((32, 16), "u1")
    run("partial_copies", source, out)
    assert (out == np.where(np.arange(16) < 16 - LANES[:, None], np.arange(1, 513).reshape(32, 16), 0)).all()


@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, "f4", "f8"])
def test_a_box_with_strides_that_hangs_over_every_edge(dtype):
    tensor = np.random.default_rng(0).normal(size=(3, 6, 16)).astype(dtype)
    out = np.ones((5, 5, 32), dtype)
    run("load_box", TensorMap(tensor, (5, 9, 32), (1, 2, 1), 0), out, np.int32(out.nbytes))
    assert (out == np.pad(tensor, [(1, 1), (1, 2), (8, 8)])[:, ::2]).all()


@pytest.mark.emulator
@pytest.mark.parametrize(("stride", "sectors", "conflict"), [(1, 4, 1), (2, 8, 2), (3, 12, 1), (32, 32, 32)])
def test_sectors_and_bank_conflicts_are_counted(stride, sectors, conflict):
    counters = run("strided", np.zeros(1024, "f4"), np.zeros(32, "f4"), np.int32(stride), np.int32(stride))
    assert counters["global_read_bytes"] == counters["global_write_bytes"] == 128
    assert counters["global_sectors"] == sectors + 4
    assert (counters["shared_wavefronts"], counters["shared_wavefronts_ideal"]) == (conflict + 1, 2)


@pytest.mark.emulator
def test_instructions_are_counted_once_for_each_warp():
    body = kernels("programs.cu").split(".entry coordinates")[1].split("}")[0]
    statements = [line for line in body.splitlines() if line.endswith(";") and ".reg" not in line]
    counters = run("coordinates", np.zeros(192, "u4"), grid=3, block=64)
    assert counters["warp_instructions"] == 6 * len(statements)


@pytest.mark.emulator
def test_a_seed_picks_one_order_of_blocks_and_warps():
    def order(seed):
        out = np.zeros(32, "u4")
        run("arrival_order", np.zeros(1, "u4"), out, grid=8, block=128, seed=seed)
        assert sorted(out) == list(range(32))
        return tuple(out)

    assert order(5) == order(5)
    assert len({order(seed) for seed in range(6)}) == 6


@pytest.mark.emulator
def test_a_wait_ends_by_its_clock_unless_the_checkers_are_on():
    gave_up = np.zeros(1, "i4")
    run("give_up", np.zeros(1, "i4"), gave_up, block=1, check=False)
    assert gave_up == 1
    with pytest.raises(Fault, match="deadlock"):
        run("give_up", np.zeros(1, "i4"), gave_up, block=1)
