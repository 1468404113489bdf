"""The scalar operations of compiler/expr.h on the device, at the edges of every type.

Integers are held against Python's exact ones, and floats against NumPy in float64.
"""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from support import Builder, compile_model, default_device, run_model, save

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edges(dtype):
    if dtype is np.bool_:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = {info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, info.max // 2 + 1}
        values |= {info.max - 1, info.max, 2049, 65520, 2**24 + 1, 2**24 + 2**16 + 1}
        return np.array(sorted(v for v in values if info.min <= v <= info.max), dtype)
    info = ml_dtypes.finfo(dtype)
    values = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 200.75, 4e4, 3e9, 2.0**63]
    values += [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40, 2.0**64, info.max, np.inf]
    positive = np.unique(np.array(values, np.float64).astype(dtype).astype(np.float64))
    return np.concatenate([positive, -positive, [np.nan]]).astype(dtype)


def pairs(dtype):
    return [np.array(side, dtype) for side in zip(*itertools.product(edges(dtype), repeat=2), strict=True)]


def wrapped(values, dtype):
    return np.array([int(v) % 2**64 for v in values], np.uint64).astype(dtype)


def rounded(values, dtype):
    """Rounds once. ml_dtypes would go through float32."""
    values = np.asarray(values, np.float64)
    if dtype is ml_dtypes.bfloat16:
        unit = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 8, -133))
        values = np.rint(values / unit) * unit
    return values.astype(dtype)


class Cases(Builder):
    """One model with an output for each case."""

    def __init__(self):
        super().__init__(opset=22)
        self.cases = []

    def expect(self, label, output, want, ulps=0):
        if want.dtype == ml_dtypes.bfloat16:  # a .npy file cannot hold it
            output = self.op("Cast", output, to=code(np.float32))
        self.cases.append((label, output, want, ulps))

    def run(self, folder):
        compile_model(save(self.model(*[case[1] for case in self.cases]), folder), folder / "model.bfm")
        outputs = run_model(folder / "model.bfm", self.inputs, device=default_device()).outputs
        faults = []
        for (label, _, want, ulps), got in zip(self.cases, outputs, strict=True):
            wrong = np.flatnonzero(~agrees(got, want, ulps, signed_zero=label not in ("Min", "Max")))
            faults += [f"{label}: element {j} is {got[j]}, not {want[j]}" for j in wrong[:3]]
        assert not faults, "\n".join(faults)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def agrees(got, want, ulps, signed_zero):
    if want.dtype.type not in FLOATS:
        assert got.dtype == want.dtype
        return got == want
    info = ml_dtypes.finfo(want.dtype)
    got, want = got.astype(np.float64), want.astype(np.float64)
    slack = ulps * np.maximum(float(info.eps) * np.abs(want), float(info.smallest_subnormal))
    close = (got == want) | (np.isfinite(want) & (np.abs(got - want) <= slack))
    return np.where(np.isnan(want), np.isnan(got), close & ((np.signbit(got) == np.signbit(want)) | (not signed_zero)))


def quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def power(a, b):
    return pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0


COMPARISONS = {"Equal": operator.eq, "Less": operator.lt, "LessOrEqual": operator.le, "Greater": operator.gt}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic(dtype, tmp_path):
    g, (a, b), bits = Cases(), pairs(dtype), np.iinfo(dtype).bits
    x, y = g.feed(a), g.feed(b)
    rules = [
        ("Add", {}, operator.add),
        ("Sub", {}, operator.sub),
        ("Mul", {}, operator.mul),
        ("Div", {}, quotient),
        ("Mod", {"fmod": 1}, lambda p, q: p - q * quotient(p, q) if q else 0),
        ("Mod", {}, lambda p, q: p % q if q else 0),
        ("Min", {}, min),
        ("Max", {}, max),
        ("BitwiseAnd", {}, operator.and_),
        ("BitwiseOr", {}, operator.or_),
        ("BitwiseXor", {}, operator.xor),
    ]
    if np.iinfo(dtype).min == 0:
        rules.append(("BitShift", {"direction": "LEFT"}, lambda p, q: p << min(q, bits)))
        rules.append(("BitShift", {"direction": "RIGHT"}, lambda p, q: p >> min(q, bits)))
    else:
        g.expect("Neg", g.op("Neg", x), wrapped([-p for p in a.tolist()], dtype))
    if dtype in (np.int32, np.int64):
        rules.append(("Pow", {}, power))
    for name, attributes, rule in rules:
        want = wrapped(map(rule, a.tolist(), b.tolist()), dtype)
        g.expect(f"{name} {attributes}", g.op(name, x, y, **attributes), want)
    for name, rule in COMPARISONS.items():
        g.expect(name, g.op(name, x, y), rule(a, b))
    g.expect("Abs", g.op("Abs", x), wrapped(map(abs, a.tolist()), dtype))
    g.expect("BitwiseNot", g.op("BitwiseNot", x), ~a)
    for literal in edges(dtype)[[0, -1]]:
        g.expect(f"Sub {literal}", g.op("Sub", literal, x), literal - a)
        g.expect(f"Less {literal}", g.op("Less", x, literal), a < literal)
    g.run(tmp_path)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_arithmetic(dtype, tmp_path):
    g, (a, b) = Cases(), pairs(dtype)
    x, y, wide_a, wide_b = g.feed(a), g.feed(b), a.astype(np.float64), b.astype(np.float64)
    exact = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
    for name, rule in (exact | {"Min": np.minimum, "Max": np.maximum}).items():
        g.expect(name, g.op(name, x, y), rounded(rule(wide_a, wide_b), dtype))
    g.expect("Mod", g.op("Mod", x, y, fmod=1), rounded(np.fmod(wide_a, wide_b), dtype))
    g.expect("Pow", g.op("Pow", x, y), rounded(np.power(wide_a, wide_b), dtype), ulps=4)
    for name, rule in COMPARISONS.items():
        g.expect(name, g.op(name, x, y), rule(wide_a, wide_b))
    info = ml_dtypes.finfo(dtype)
    for literal in np.array([-0.0, 0.0, info.smallest_subnormal, -info.max, -np.inf, np.nan], dtype):
        for name in ("Add", "Mul"):
            want = rounded(exact[name](wide_a, float(literal)), dtype)
            g.expect(f"{name} {literal}", g.op(name, x, np.asarray(literal)), want)
    g.run(tmp_path)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(dtype, tmp_path):
    g, a = Cases(), edges(dtype)
    x, wide = g.feed(a), a.astype(np.float64)
    exact = {"Neg": np.negative, "Abs": np.abs, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sqrt": np.sqrt}
    close = {"Exp": np.exp, "Log": np.log, "Erf": np.vectorize(math.erf)}
    for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
        close |= {name.title(): getattr(np, name), f"A{name}": getattr(np, f"arc{name}")}
    for name, rule in (exact | close).items():
        g.expect(name, g.op(name, x), rounded(rule(wide), dtype), ulps=4 * (name in close))
    g.run(tmp_path)


def cast(values, dtype):
    if dtype is np.bool_:
        return values != 0
    if dtype is np.float32:
        return values.astype(dtype)
    if dtype in FLOATS:
        return rounded(values, dtype)
    if values.dtype.type not in FLOATS:
        return wrapped(values.tolist(), dtype)
    limits = np.iinfo(np.uint64 if dtype is np.uint64 else np.int64)
    return wrapped([0 if v != v else max(limits.min, min(limits.max, v)) for v in map(float, values)], dtype)


@pytest.mark.parametrize("sources", [INTEGERS[:4], INTEGERS[4:], [*FLOATS, np.bool_]], ids=["short", "long", "float"])
def test_casts(sources, tmp_path):
    g = Cases()
    for source in sources:
        a = edges(source)
        x = g.feed(a)
        for target in [*INTEGERS, *FLOATS, np.bool_]:
            g.expect(f"{source.__name__} to {target.__name__}", g.op("Cast", x, to=code(target)), cast(a, target))
    g.run(tmp_path)
