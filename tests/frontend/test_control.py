"""If, Loop, Scan, sequences and the model's own functions."""

import numpy as np
import pytest
from onnx import parser

from support import CommandError

X = np.float32([[1, -2, 3], [-4, 5, 6]])


def parse(text, opset=18):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def test_a_constant_condition_never_looks_at_the_other_branch(agrees):
    model = parse("""
    main (float[2, 3] x) => (float[2, 3] y) <int64 six = {6}> {
      size = Size(x)
      fits = Equal(size, six)
      y = If(fits) <then_branch = a () => (float[2, 3] r) { r = Neg(x) },
                    else_branch = b () => (float[2, 3] s) { s = RandomNormalLike(x) }>
    }""")
    agrees(model, {"x": X}, [-X])


GUARDED_GATHER = """
main (float[2, 3] x, int64 i) => (float[3] y) <int64 two = {2}, int64 zero = {0}> {
  inside = Less(i, two)
  y = If(inside) <
    then_branch = a () => (float[3] r) {
      negative = Less(i, zero)
      r = If(negative) <then_branch = c () => (float[3] p) { row = Gather(x, i)  p = Neg(row) },
                        else_branch = d () => (float[3] q) { q = Gather(x, i) }>
    },
    else_branch = b () => (float[3] s) <int64[1] axes = {0}> { s = ReduceSum <keepdims = 0> (x, axes) }>
}"""


@pytest.mark.parametrize("index", [1, -2, 7])
def test_a_run_time_condition_selects_and_silences_the_untaken_index(agrees, index):
    agrees(parse(GUARDED_GATHER), {"x": X, "i": np.array(index)})


def test_the_taken_branch_still_checks_its_index(agrees):
    with pytest.raises(CommandError, match="out of range"):
        agrees(parse(GUARDED_GATHER), {"x": X, "i": np.array(-3)}, [X[0]])


def test_branches_of_different_shapes_are_refused(refused):
    message = refused(
        parse("""
    main (float[2, 3] x, bool flag) => (float[?, ?] y) {
      y = If(flag) <then_branch = a () => (float[2, 3] r) { r = Neg(x) },
                    else_branch = b () => (float[3, 2] s) { s = Transpose(x) }>
    }""")
    )
    assert "[2, 3] and float32 [3, 2]" in message
    assert "--const flag=" in message


@pytest.mark.parametrize("trips", [0, 3, 9])
def test_a_loop_stops_at_its_count_or_its_condition(agrees, trips):
    model = parse(f"""
    main (float[2, 3] x) => (float[2, 3] y, float[?, 2, 3] steps) <int64 n = {{{trips}}}, bool go = {{1}}> {{
      y, steps = Loop(n, go, x) <body = b (int64 i, bool c, float[2, 3] v) => (bool more, float[2, 3] w, float[2, 3] u)
                                 <int64 four = {{4}}> {{
        more = Less(i, four)
        f = Cast <to = 1> (i)
        u = Mul(x, f)
        w = Add(v, u)
      }}>
    }}""")
    agrees(model, {"x": X})


WHILE = """
main (float[2, 3] x) => (float[2, 3] y, int64 count) <int64 n = {TRIPS}, bool go = {1}, int64 zero = {0}> {
  y, count = Loop(n, go, x, zero) <body = b (int64 i, bool c, float[2, 3] v, int64 k)
                                   => (bool more, float[2, 3] w, int64 m) <float limit = {40}, int64 one = {1}> {
    w = Add(v, v)
    m = Add(k, one)
    peak = ReduceMax <keepdims = 0> (w)
    more = Less(peak, limit)
  }>
}"""


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_a_run_may_leave_a_bounded_loop_early(agrees, scale):
    agrees(parse(WHILE.replace("TRIPS", "6")), {"x": X * scale})


def test_an_unbounded_loop_on_data_is_refused(refused):
    assert 'depends on the values of the input "x"' in refused(parse(WHILE.replace("TRIPS", str(2**63 - 1))))


def test_an_endless_loop_is_refused(refused):
    model = parse("""
    main (float[2] x) => (float[2] y) <bool go = {1}> {
      y = Loop("", go, x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] v) {}>
    }""")
    assert "past the limit" in refused(model)


def test_scan_along_any_axis_in_either_direction(agrees):
    model = parse("""
    main (float[2, 3] x, float[3, 2] z) => (float[2] total, float[2, 3] y, float[3, 2] w) <float[2] start = {1, 2}> {
      total, y, w = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                                       scan_output_axes = [1, 0], scan_output_directions = [0, 1],
        body = b (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] u, float[2] v) {
          u = Mul(s, p)
          t = Add(u, q)
          v = Neg(t)
        }>
    }""")
    agrees(model, {"x": X, "z": X.T + 1})


def test_a_sequence_that_two_inserts_extend_gives_two_sequences(agrees):
    model = parse("""
    main (float[2, 3] x) => (float[2, ?] a, float[?, 2] b, float[2] c, int64 n) <int64 one = {1}> {
      columns = SplitToSequence <axis = 1, keepdims = 0> (x)
      last = SequenceAt(columns, one)
      negated = Neg(last)
      longer = SequenceInsert(columns, last)
      left = SequenceInsert(longer, last)
      right = SequenceInsert(longer, negated)
      shorter = SequenceErase(right, one)
      mapped = SequenceMap(shorter, last) <body = f (float[2] p, float[2] q) => (float[2] r) { r = Mul(p, q) }>
      a = ConcatFromSequence <axis = -1, new_axis = 1> (left)
      b = ConcatFromSequence <axis = 0, new_axis = 1> (mapped)
      some = Optional(negated)
      c = OptionalGetElement(some)
      n = SequenceLength(left)
    }""")
    agrees(model, {"x": X})


def test_a_loop_that_builds_a_shape_in_a_sequence_folds(agrees):
    model = parse("""
    main (float[2, 3] x) => (float[?, ?] y) <int64 n = {2}, bool go = {1}, int64 one = {1}, int64[1] axes = {0}> {
      shape = Shape(x)
      none = SequenceEmpty <dtype = 7> ()
      dims = Loop(n, go, none) <body = b (int64 i, bool c, seq(int64[1]) s) => (bool d, seq(int64[1]) t) {
        d = Identity(c)
        j = Sub(one, i)
        dim = Gather(shape, j)
        item = Unsqueeze(dim, axes)
        t = SequenceInsert(s, item)
      }>
      target = ConcatFromSequence <axis = 0> (dims)
      y = Reshape(x, target)
    }""")
    agrees(model, {"x": X})


def test_functions_pass_attributes_on_and_have_their_own_names(agrees):
    model = parse("""
    main (float[2, 3] x) => (float[2, 3] a, float[2, 3] b, float[2, 3] c) <float top = {2}> {
      a = local.Outer <slope = 0.5> (x, top)
      b = local.Outer(x)
      c = local.Inner(x)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Outer <slope> (b, top) => (x) { a = local.Inner <leak: float = @slope> (b)  x = Clip(a, "", top) }
    <domain: "local", opset_import: ["": 18]>
    Inner <leak: float = 0.25> (y) => (x) { x = LeakyRelu <alpha: float = @leak> (y) }
    """)
    expected = [np.minimum(np.maximum(X, X / 2), 2), np.maximum(X, X / 4), np.maximum(X, X / 4)]
    agrees(model, {"x": X}, expected)


def test_a_recursive_function_is_refused(refused):
    model = parse("""
    main (float[2] x) => (float[2] y) { y = local.Again(x) }
    <domain: "local", opset_import: ["local": 1]>
    Again (a) => (b) { b = local.Again(a) }
    """)
    assert "recursion" in refused(model)


def test_one_message_lists_what_is_unsupported_in_functions_and_subgraphs(refused):
    model = parse("""
    main (float[2] x, bool flag) => (float[?] y, int64[1, ?] z) {
      dead = local.NeverUsed(x)
      h = local.Wrapper(x)
      z = NonZero(x)
      y = If(flag) <then_branch = a () => (float[?] r) { r = Unique(h) }, else_branch = b () => (float[2] h) {}>
    }
    <domain: "local", opset_import: ["local": 1]>
    Wrapper (a) => (b) { b = local.Mystery(a) }
    """)
    message = refused(model)
    assert all(name in message for name in ["local.Mystery", "Unique", "NonZero"])
    assert "NeverUsed" not in message
