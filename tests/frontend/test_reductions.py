"""Reductions, softmax, norms and matrix products."""

import numpy as np
import pytest

from support import Builder

REDUCERS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@pytest.mark.parametrize(("axes", "keepdims"), [([-1], 1), ([2, 0, -1], 0), (None, 0)])
def test_every_reduction(agrees, axes, keepdims):
    g = Builder()
    x = g.feed(g.rng.uniform(0.5, 1.5, [3, 4, 5]).astype(np.float32))
    agrees(g.model(*(g.op(f"Reduce{name}", x, axes, keepdims=keepdims) for name in REDUCERS)), g.inputs)


def test_reductions_over_no_axis_still_apply_their_function(agrees):
    g = Builder()
    x, scalar = g.input([2, 3]), g.input([])
    outputs = [g.op(f"Reduce{name}", x, noop_with_empty_axes=1) for name in ["Sum", "L1", "SumSquare"]]
    outputs += [g.op("ReduceMax", x, []), g.op("ReduceMean", scalar)]
    data = g.inputs[x]
    agrees(g.model(*outputs), g.inputs, [data, abs(data), data**2, data.max(keepdims=True), g.inputs[scalar]])


def test_reductions_of_integers_and_booleans(agrees):
    g = Builder()
    whole, flags = (
        np.int32([[2**30, 2**30, 2**30], [-7, 2, 0]]),
        np.array([[True, False], [False, False], [True, True]]),
    )
    n, b, big = g.feed(whole), g.feed(flags), g.feed(np.int64([2**53, 1, 2**53 + 1]))
    outputs = [g.op("ReduceMean", n, [1], keepdims=0), g.op("ReduceMin", n, [0], keepdims=0), g.op("ReduceSum", big)]
    outputs += [g.op(name, b, [1], keepdims=0) for name in ["ReduceMax", "ReduceMin"]]
    expected = [np.int32([2**30, -1]), whole.min(0), np.int64([2**54 + 2]), flags.any(1), flags.all(1)]
    agrees(g.model(*outputs), g.inputs, expected)


def test_log_sum_exp_of_large_and_infinite_values(agrees):
    g = Builder()
    data = np.float32([[1000, 1000], [-1000, -1001], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3]])
    model = g.model(g.op("ReduceLogSumExp", g.feed(data), [1], keepdims=0))
    agrees(model, g.inputs, [np.logaddexp.reduce(data, 1)])


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_flattens_only_before_opset_13(agrees, opset):
    g = Builder(opset=opset)
    x = g.feed(g.random([2, 3, 4], scale=4))
    choices = [{}, {"axis": 0}, {"axis": -2}]
    agrees(g.model(*(g.op(name, x, **axis) for name in ["Softmax", "LogSoftmax"] for axis in choices)), g.inputs)


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min])
def test_attention_with_a_fully_masked_row(agrees, masked):
    g = Builder()
    q, k, v = (g.input([2, 5, 8]) for _ in range(3))
    keep = np.tri(5, k=-1, dtype=bool)
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 2, 1]))
    weights = g.op("Softmax", g.op("Add", scores, g.op("Where", g.feed(keep), 0.0, np.float32(masked))))
    agrees(g.model(g.op("MatMul", g.op("Where", g.op("IsNaN", weights), 0.0, weights), v)), g.inputs)


def test_layer_and_rms_norms(agrees):
    g = Builder(opset=23)
    x = g.input([2, 3, 10])
    outputs = [
        *g.multi("LayerNormalization", 3, x, g.weight([3, 10]), g.weight([3, 10]), axis=1, epsilon=0.1),
        g.op("LayerNormalization", x, g.input([10])),
        g.op("RMSNormalization", x, g.weight([10])),
        g.op("RMSNormalization", x, g.weight([3, 10]), axis=-2, epsilon=0.1),
    ]
    agrees(g.model(*outputs), g.inputs)


def test_statistics_are_wider_than_their_inputs(agrees):
    g = Builder(opset=23)
    large = g.random([3, 300], np.float16, scale=3000)
    offset = np.float32(g.rng.integers(-8, 8, [3, 256]) + 4096)
    x, y = g.feed(large), g.feed(offset)
    outputs = [g.op(name, x, np.ones(300, np.float16)) for name in ["LayerNormalization", "RMSNormalization"]]
    outputs += [g.op("ReduceMean", g.op("Abs", x), [1]), g.op("LayerNormalization", y, np.ones(256, np.float32))]

    def standardized(data):
        return (data - data.mean(1, keepdims=True)) / data.std(1, keepdims=True)

    wide = np.float64(large)
    expected = [standardized(wide), wide / np.sqrt((wide**2).mean(1, keepdims=True)), abs(wide).mean(1, keepdims=True)]
    agrees(g.model(*outputs), g.inputs, [*map(np.float16, expected), np.float32(standardized(np.float64(offset)))])


def test_matmul_of_vectors_and_broadcast_batches(agrees):
    g = Builder()
    shapes = [([6], [6]), ([6], [2, 6, 3]), ([2, 4, 6], [6]), ([2, 1, 5, 6], [3, 6, 9]), ([4, 1], [1, 7])]
    agrees(g.model(*(g.op("MatMul", g.input(a), g.input(b)) for a, b in shapes)), g.inputs)


def test_integer_and_float64_products(agrees):
    g = Builder()
    pairs = [[g.rng.integers(-(2**30), 2**30, shape).astype(t) for shape in [(5, 6), (6, 9)]] for t in "ild"]
    model = g.model(*(g.op("MatMul", g.feed(a), g.feed(b)) for a, b in pairs))
    agrees(model, g.inputs, [a @ b for a, b in pairs])


def test_gemm_keeps_its_scales_through_a_batch_norm(agrees):
    g = Builder()
    outputs = []
    for bias in [None, [], [5], [3, 1], [3, 5]]:
        c = None if bias is None else g.weight(bias)
        y = g.op("Gemm", g.input([4, 3]), g.weight([5, 4]), c, alpha=0.5, beta=-2.0, transA=1, transB=1)
        statistics = [g.weight([5]) for _ in range(3)]
        outputs.append(g.op("BatchNormalization", y, *statistics, np.abs(g.random([5]))))
    agrees(g.model(*outputs), g.inputs)


def test_a_product_meets_its_own_transpose(agrees):
    g = Builder()
    y = g.op("MatMul", g.input([70, 9]), g.weight([9, 70]))
    agrees(g.model(g.op("Sub", y, g.op("Transpose", y))), g.inputs)
