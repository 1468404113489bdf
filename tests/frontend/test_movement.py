"""Operators that move data."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from support import Builder, CommandError

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def test_slices_clamp_their_bounds_in_both_directions(agrees):
    g = Builder()
    x = g.input([3, 10])
    bounds = [(0, HIGHEST, 1), (HIGHEST, LOWEST, -1), (-1, -11, -3), (8, 2, -2), (2, 8, -1), (-99, 99, 4), (7, 3, 1)]
    bounds += [(-3, -1, 1), (9, LOWEST, LOWEST), (1, HIGHEST, HIGHEST)]
    outputs = [g.op("Slice", x, [start], [end], [-1], [step]) for start, end, step in bounds]
    outputs.append(g.op("Slice", x, np.int32([1, 2]), np.int32([3, 5])))
    data = g.inputs[x]
    agrees(g.model(*outputs), g.inputs, [data[:, slice(*bound)] for bound in bounds] + [data[1:3, 2:5]])


def test_old_opsets_take_lists_as_attributes(agrees):
    g = Builder(opset=9)
    x = g.input([2, 1, 6])
    outputs = [
        g.op("Slice", x, starts=[1], ends=[-1], axes=[2]),
        g.op("Pad", x, pads=[0, 1, 2, 1, 0, 0], value=1.5),
        g.op("Squeeze", x, axes=[1]),
        g.op("Unsqueeze", x, axes=[4, 0]),
        g.op("Clip", x, min=-0.5),
        g.op("ReduceSum", x, axes=[0, 2], keepdims=0),
        *g.multi("Split", 2, x, axis=2, split=[1, 5]),
        *g.multi("Split", 3, x, axis=2),
    ]
    agrees(g.model(*outputs), g.inputs)


def test_reshapes_and_views_of_views(agrees):
    g = Builder()
    x = g.input([2, 3, 4, 5])
    turned = g.op("Transpose", x, perm=[2, 0, 3, 1])
    outputs = [
        g.op("Reshape", turned, [0, -1, 5]),
        g.op("Transpose", g.op("Reshape", turned, [5, 3, 8])),
        *(g.op("Flatten", turned, axis=axis) for axis in [0, -1, 4]),
        g.op("Squeeze", g.op("Unsqueeze", x, [-1, 1])),
        g.op("Expand", g.input([3, 1]), [2, 1, 4]),
        g.op("Tile", g.op("Slice", turned, [1], [3]), [2, 1, 1, 3]),
        g.op("Shape", turned, start=-3, end=99),
        g.op("Size", turned),
    ]
    agrees(g.model(*outputs), g.inputs)


def test_shape_arithmetic_folds(agrees):
    g = Builder()
    x = g.feed(g.random([2, 6, 4]), dims=["batch", "sequence", 4])
    length = g.op("Gather", g.op("Shape", x), 1)
    half = g.op("Cast", g.op("Floor", g.op("Div", g.op("Cast", length, to=1), 2.0)), to=TensorProto.INT64)
    shape = g.op("Concat", [-1], g.op("Unsqueeze", half, [0]), axis=0)
    ones = g.op("ConstantOfShape", g.op("Shape", shape), value=numpy_helper.from_array(np.int64([1])))
    kept = g.op("Where", g.op("Equal", shape, g.op("Neg", ones)), ones, shape)
    steps = g.op("Squeeze", g.op("NonZero", g.op("Mod", g.op("Range", 0, length, 1), 4)), [0])
    outputs = [g.op("Expand", g.op("Reshape", x, shape), kept), g.op("Gather", x, steps, axis=1)]
    agrees(g.model(*outputs), g.inputs)


def test_split_gives_the_last_part_what_is_left(agrees):
    g = Builder()
    x = g.input([11, 2])
    parts = g.multi("Split", 3, x, num_outputs=3)
    agrees(g.model(parts[2], parts[0], *g.multi("Split", 3, x, [4, 0, 7])), g.inputs)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_crop_and_may_be_longer_than_the_axis(agrees, mode):
    g = Builder()
    x = g.input([4, 5])
    data = g.inputs[x]
    cases = {
        (1, 2, 3, 0): np.pad(data, [(1, 3), (2, 0)], mode),
        (0, 11, 9, 12): np.pad(data, [(0, 9), (11, 12)], mode),
        (-1, 2, 2, -2): np.pad(data[1:, :-2], [(0, 2), (2, 0)], mode),
        (-3, 0, 2, 0): np.pad(data[3:], [(0, 2), (0, 0)], mode),
    }
    agrees(g.model(*(g.op("Pad", x, list(pads), mode=mode) for pads in cases)), g.inputs, list(cases.values()))


def test_a_pad_value_may_be_an_input_and_is_not_lost_in_later_views(agrees):
    g = Builder()
    x = g.feed(-np.abs(g.random([1, 2, 4, 4])))
    zeros = g.op("Pad", x, [1, 1, 1, 1], None, [2, -1])
    outputs = [
        g.op("Pad", zeros, [2, 0], g.input([]), [1]),
        g.op("Exp", g.op("Pad", g.op("Slice", x, [1], [3], [3]), [1, 1], None, [3])),
        g.op("MaxPool", zeros, kernel_shape=[2, 2], pads=[1, 1, 1, 1]),
    ]
    agrees(g.model(*outputs), g.inputs)


def test_gather_counts_negative_indices_from_the_end(agrees):
    g = Builder()
    x = g.input([3, 7, 2])
    known = [-1, [0, 2, 4], [-1, -2, -3], [-2, -1, 0], [[0, 1], [3, 4]], [[0, 1], [3, 5]], [6, -7, 3, 3]]
    given = [g.feed(np.int64([[6, -7], [-1, 0]])), g.feed(np.int32([-2, 5])), g.feed(np.array(-3))]
    agrees(g.model(*(g.op("Gather", x, indices, axis=-2) for indices in known + given)), g.inputs)


@pytest.mark.parametrize("index", [4, -5, LOWEST, 2**32])
def test_a_run_time_index_out_of_range_fails_the_run(agrees, index):
    g = Builder()
    model = g.model(g.op("Gather", g.input([4, 2]), g.feed(np.int64([1, index]))))
    with pytest.raises(CommandError, match="out of range") as failure:
        agrees(model, g.inputs, [np.zeros([2, 2], np.float32)])
    assert failure.value.code == 1


def moving_window(position):
    g = Builder()
    p = g.op("Reshape", g.feed(np.array([[position]])), [])
    start, end = g.op("Add", p, 1), g.op("Sub", g.op("Add", 6, p), 2)
    bounds = [g.op("Unsqueeze", bound, [0]) for bound in [start, end]]
    x = g.input([2, 8])
    slices = [g.op("Slice", x, *bounds, [1], [step]) for step in [1, 2]]
    return g.model(*slices, g.op("Range", start, end, 2), g.op("Range", end, start, -1)), g.inputs


@pytest.mark.parametrize("position", [-1, 4, -5, -9])
def test_a_window_of_constant_length_may_start_at_a_run_time_position(agrees, position):
    agrees(*moving_window(position))


@pytest.mark.parametrize("position", [5, -4, -10])
def test_a_moving_window_that_would_be_cut_short_fails_the_run(agrees, position):
    with pytest.raises(CommandError, match="out of range"):
        agrees(*moving_window(position))


def test_a_window_whose_length_depends_on_data_is_refused(refused):
    g = Builder()
    p = g.feed(np.int64([2]), "p")
    assert "--const p=" in refused(g.model(g.op("Slice", g.input([8]), p, g.op("Add", p, p))))


def test_triangles_ranges_and_diagonals(agrees):
    g = Builder()
    x = g.input([2, 4, 5])
    offsets = [None, 1, -2, 99, -99, g.feed(np.array(-1))]
    outputs = [g.op("Trilu", x, k, upper=upper) for k in offsets for upper in [0, 1]]
    outputs += [g.op("Range", *bounds) for bounds in [(10, 3, -3), (3, 10, -1), (0, 9, 3), (0.5, 2.0, 0.4)]]
    outputs += [
        g.op("EyeLike", g.input([3, 4]), k=1, dtype=TensorProto.INT32),
        g.op("Compress", x, [False, True], axis=1),
    ]
    agrees(g.model(*outputs), g.inputs)


def test_empty_tensors_are_ordinary(agrees):
    g = Builder()
    empty, x = g.input([2, 0]), g.input([2, 3])
    data, none = g.inputs[x], g.inputs[empty]
    cases = [
        (g.op("Concat", empty, x, empty, axis=1), data),
        (g.op("Concat", g.constant(np.zeros([0], np.float32)), x, axis=-1), data),
        (g.op("Relu", g.op("Transpose", empty)), none.T),
        (g.op("Reshape", empty, [0, 5], allowzero=1), none.reshape(0, 5)),
        (g.op("ReduceSum", empty, [1]), np.zeros([2, 1], np.float32)),
        (g.op("ReduceProd", empty, [1]), np.ones([2, 1], np.float32)),
        (g.op("ReduceMax", empty, [1]), np.full([2, 1], -np.inf, np.float32)),
        (g.op("MatMul", empty, g.input([0, 4])), np.zeros([2, 4], np.float32)),
        (g.op("Softmax", empty), none),
        (g.op("Gather", x, np.zeros([0], np.int64), axis=1), none),
        (g.op("Pad", empty, [0, 1, 0, 0], 2.0), np.full([2, 1], 2, np.float32)),
    ]
    agrees(g.model(*(name for name, _ in cases)), g.inputs, [want for _, want in cases])
