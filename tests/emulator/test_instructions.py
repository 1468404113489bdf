"""Single instructions against exact arithmetic in Python, on edge values and random ones."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from emulator.launcher import compile_cuda, launch

TYPES = {f"{kind}{bits}": np.dtype(f"{code}{bits // 8}") for kind, code in ("uu", "si", "bu") for bits in (16, 32, 64)}
TYPES |= {"f16": np.dtype("f2"), "bf16": np.dtype(ml_dtypes.bfloat16), "f32": np.dtype("f4"), "f64": np.dtype("f8")}
TYPES |= {"small": TYPES["u32"]}
COUNT = 512
ROUND = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


def is_float(name):
    return "f" in name


def rounded(value, name, mode="rn"):
    """An exact value, rounded to a float type as IEEE 754 says."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    info, value = ml_dtypes.finfo(TYPES[name]), Fraction(value)
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result, sign = ROUND[mode](value / step) * step, 1 if value > 0 else -1
    if abs(result) <= Fraction(float(info.max)):
        return float(result)
    return sign * (math.inf if mode in ("rn", "rp" if sign > 0 else "rm") else float(info.max))


def exactly(function, name, mode):
    def compute(*values):
        if all(map(math.isfinite, values)) and (function is not operator.truediv or values[1]):
            return rounded(function(*map(Fraction, values)), name, mode)
        return float(function(*(np.longdouble(value) for value in values)))

    return compute


def clamp(value, name):
    return min(max(value, np.iinfo(TYPES[name]).min), np.iinfo(TYPES[name]).max)


def quotient(a, b):
    return math.trunc(Fraction(a, b)) if b else None


def fma(a, b, c):
    return a * b + c


def ignoring_nan(pick):
    return lambda a, b: b if math.isnan(a) else a if math.isnan(b) else pick(a, b)


def flush(value):
    return 0.0 if abs(value) < 2.0**-126 else value


def byte_of(word, selector):
    byte = word >> 8 * (selector & 7) & 255
    return (byte >> 7) * 255 if selector & 8 else byte


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1) if bits else 0


def compared(text):
    return f"{{ .reg .pred p; {text} p, %1, %2; selp.u32 %0, 1, 0, p; }}"


def integer_rows():
    for kind, bits in itertools.product("us", (16, 32, 64)):
        t = f"{kind}{bits}"
        plain = {"add": operator.add, "sub": operator.sub, "mul.lo": operator.mul, "min": min, "max": max}
        plain |= {"div": quotient, "mul.hi": lambda a, b, n=bits: a * b >> n}
        yield from ((f"{name}.{t}", f"{t} {t} {t}", function) for name, function in plain.items())
        yield f"rem.{t}", f"{t} {t} {t}", lambda a, b: a - quotient(a, b) * b if b else None
        yield f"mad.lo.{t}", f"{t} {t} {t} {t}", fma
        yield f"shr.{t}", f"{t} {t} small", operator.rshift
        yield from ((compared(f"setp.{op}.{t}"), f"u32 {t} {t}", getattr(operator, op)) for op in ("lt", "ge", "ne"))
        if bits < 64:
            yield f"mul.wide.{t}", f"{kind}{2 * bits} {t} {t}", operator.mul
        for to in ("u16", "s16", "u32", "s32", "u64", "s64"):
            yield f"cvt.{to}.{t}", f"{to} {t}", int
    for t in ("b32", "b64"):
        bits = int(t[1:])
        yield f"shl.{t}", f"{t} {t} small", operator.lshift
        yield f"popc.{t}", f"u32 {t}", int.bit_count
        yield f"clz.{t}", f"u32 {t}", lambda a, n=bits: n - a.bit_length()
        yield f"brev.{t}", f"{t} {t}", lambda a, n=bits: int(f"{a:0{n}b}"[::-1], 2)
        yield f"bfind.s{bits}", f"s32 s{bits}", lambda a: max(a, ~a).bit_length() - 1
        yield f"bfe.u{bits}", f"{t} {t} small small", lambda a, at, n: (a >> at) % (1 << n)
        yield f"bfe.s{bits}", f"{t} s{bits} small small", lambda a, at, n: signed(a >> at, n)
        yield f"bfi.{t}", f"{t} {t} {t} small small", lambda a, b, at, n: b ^ (b ^ a << at) & ((1 << n) - 1) << at
    words = "u32 u32 u32 u32"
    yield "abs.s32", "s32 s32", abs
    yield "cvt.s32.s8", "s32 s32", lambda a: signed(a, 8)
    yield "cvt.sat.u16.s32", "u16 s32", lambda a: clamp(a, "u16")
    yield "cvt.sat.s32.u64", "s32 u64", lambda a: clamp(a, "s32")
    yield "add.sat.s32", "s32 s32 s32", lambda a, b: clamp(a + b, "s32")
    yield "prmt.b32", words, lambda a, b, c: sum(byte_of(b << 32 | a, c >> 4 * i) << 8 * i for i in range(4))
    yield "shf.l.wrap.b32", words, lambda a, b, c: (b << 32 | a) << c % 32 >> 32
    yield "shf.r.clamp.b32", "u32 u32 u32 small", lambda a, b, c: (b << 32 | a) >> min(c, 32)
    yield "lop3.b32 %0, %1, %2, %3, 0x1a;", words, lambda a, b, c: (a & b | c) ^ a
    yield "dp4a.s32.u32", words, lambda a, b, c: c + sum(signed(a >> i, 8) * (b >> i & 255) for i in range(0, 32, 8))
    yield "dp2a.lo.u32.u32", words, lambda a, b, c: c + a % 65536 * (b & 255) + (a >> 16) * (b >> 8 & 255)
    yield (
        "dp2a.hi.s32.s32",
        words,
        lambda a, b, c: c + sum(signed(a >> 2 * i, 16) * signed(b >> 16 + i, 8) for i in (0, 8)),
    )
    yield "mad24.hi.s32", words, lambda a, b, c: (signed(a, 24) * signed(b, 24) >> 16) + c
    yield "mul24.lo.u32", "u32 u32 u32", lambda a, b: a % 2**24 * (b % 2**24)
    yield (
        "min.s16x2",
        "u32 u32 u32",
        lambda a, b: sum(min(signed(a >> i, 16), signed(b >> i, 16)) % 65536 << i for i in (0, 16)),
    )
    yield "bmsk.clamp.b32", "u32 small small", lambda at, n: (1 << n) - 1 << at
    yield "szext.wrap.s32", "u32 u32 small", lambda a, n: signed(a, n % 32)
    for mode, pick in {"f4e": operator.add, "b4e": operator.sub, "ecl": max, "ecr": min}.items():
        yield (
            f"prmt.b32.{mode}",
            words,
            lambda a, b, c, f=pick: sum(byte_of(b << 32 | a, f(c % 4, i) % 8) << 8 * i for i in range(4)),
        )
    yield "mov.b64 %0, {%1, %2};", "u64 u32 u32", lambda a, b: b << 32 | a
    yield (
        "{ .reg .b16 a, b, c, d; mov.b64 {a, b, c, d}, %1; mov.b32 %0, {d, b}; }",
        "u32 u64",
        lambda a: a >> 48 | a & ~65535,
    )
    carried = "{ .reg .u64 t; %s.cc.u64 t, %%1, %%2; %sc.u64 %%0, %%3, 0; }"
    yield carried % ("add", "add"), "u64 u64 u64 u64", lambda a, b, c: c + (a + b >> 64)
    yield carried % ("sub", "sub"), "u64 u64 u64 u64", lambda a, b, c: c - (a < b)
    yield "{ .reg .u32 t; mad.lo.cc.u32 t, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0; }", words, lambda *v: fma(*v) >> 32


def float_rows():
    functions = {"add": operator.add, "mul": operator.mul, "div": operator.truediv, "fma": fma}
    for t, mode, name in itertools.product(("f32", "f64", "f16", "bf16"), ROUND, functions):
        if "16" not in t or (mode == "rn" and name != "div"):
            yield f"{name}.{mode}.{t}", " ".join([t] * (4 if name == "fma" else 3)), exactly(functions[name], t, mode)
    for t in ("f32", "f64"):
        yield f"min.{t}", f"{t} {t} {t}", ignoring_nan(min)
        yield f"copysign.{t}", f"{t} {t} {t}", lambda a, b: None if math.isnan(a) else math.copysign(b, a)
        yield f"sqrt.rn.{t}", f"{t} {t}", lambda a, t=t: np.sqrt(TYPES[t].type(a))
        yield compared(f"setp.ne.{t}"), f"u32 {t} {t}", lambda a, b: a < b or a > b
        yield compared(f"setp.ltu.{t}"), f"u32 {t} {t}", lambda a, b: a < b or math.isnan(a) or math.isnan(b)
    yield "max.NaN.f32", "f32 f32 f32", np.maximum
    yield "min.NaN.f32", "f32 f32 f32", np.minimum
    yield "max.f16", "f16 f16 f16", ignoring_nan(max)
    yield "set.gt.u32.f32", "u32 f32 f32", lambda a, b: -(a > b)
    yield "add.rn.ftz.f32", "f32 f32 f32", lambda a, b: flush(exactly(operator.add, "f32", "rn")(flush(a), flush(b)))
    yield "cvt.sat.f32.f32", "f32 f32", lambda a: min(a, 1) if a > 0 else 0


def conversion_rows():
    narrowing = [("f32", "f64"), ("f16", "f32"), ("f16", "f64"), ("bf16", "f32"), ("f16", "s32"), ("f64", "u64")]
    narrowing += [("f32", t) for t in ("s32", "u32", "s64", "u64")]
    for (to, t), mode in itertools.product(narrowing, ROUND):
        yield f"cvt.{mode}.{to}.{t}", f"{to} {t}", lambda a, to=to, mode=mode: rounded(a, to, mode)
    for to, t in (("f32", "f16"), ("f32", "bf16"), ("f64", "f32"), ("f64", "f16")):
        yield f"cvt.{to}.{t}", f"{to} {t}", float
    for t, mode in itertools.product(("f32", "f64"), ROUND):
        yield f"cvt.{mode}i.{t}.{t}", f"{t} {t}", lambda a, f=ROUND[mode]: float(f(a)) if math.isfinite(a) else a
        for to in ("s16", "s32", "u32", "s64", "u64"):
            yield (
                f"cvt.{mode}i.{to}.{t}",
                f"{to} {t}",
                lambda a, to=to, f=ROUND[mode]: None if math.isnan(a) else clamp(f(min(max(a, -1e30), 1e30)), to),
            )
    yield "cvt.rn.satfinite.f16.f32", "f16 f32", lambda a: np.clip(rounded(a, "f16"), -65504, 65504)
    yield "cvt.rn.relu.bf16.f32", "bf16 f32", lambda a: np.maximum(rounded(a, "bf16"), 0)


ROWS = [*integer_rows(), *float_rows(), *conversion_rows()]


def kernel_of(index, text, signature):
    sizes = [TYPES[name].itemsize for name in signature.split()]
    types = [{2: "short", 4: "int", 8: "long long"}[size] for size in sizes]
    operands = [
        f'"{"=" * (i == 0)}{"h" if size == 2 else "r" if size == 4 else "l"}"(v{i}[i])' for i, size in enumerate(sizes)
    ]
    if "%" not in text:
        text += " " + ", ".join(f"%{i}" for i in range(len(sizes))) + ";"
    parameters = ", ".join(f"{name} *v{i}" for i, name in enumerate(types))
    assembly = f'asm("{text}" : {operands[0]} : {", ".join(operands[1:])});'
    return f'extern "C" __global__ void k{index}({parameters}) {{ int i = threadIdx.x; {assembly} }}\n'


@pytest.fixture(scope="module")
def ptx():
    return compile_cuda("".join(kernel_of(index, text, signature) for index, (text, signature, _) in enumerate(ROWS)))


def samples(name, random):
    dtype = TYPES[name]
    if name == "small":
        return random.integers(0, 70, COUNT).astype(dtype)
    values = np.frombuffer(random.bytes(COUNT * dtype.itemsize), dtype).copy()
    if is_float(name):
        info = ml_dtypes.finfo(dtype)
        edges = [0, -0.0, 1, -1, 0.5, 2.5, -1.5, math.inf, -math.inf, math.nan, info.max, info.tiny, 65520, 2.0**31]
        edges += [info.smallest_subnormal, 1 + 2.0**-11, 1 + 3 * 2.0**-8, 2.0**-25, -(2.0**63)]
        values[: COUNT // 2] = random.normal(size=COUNT // 2) * 4.0 ** random.integers(-9, 9, COUNT // 2)
    else:
        edges = [0, 1, 2, np.iinfo(dtype).max, np.iinfo(dtype).min, -1 if name[0] == "s" else 255]
        values[: COUNT // 2] >>= random.integers(0, 8 * dtype.itemsize, COUNT // 2).astype(dtype)
    values[: COUNT // 4] = random.choice(np.array(edges, dtype), COUNT // 4)
    return values


def agree(actual, expected, name):
    if is_float(name):
        return actual == expected or (math.isnan(actual) and math.isnan(expected))
    return (actual - expected) % 2 ** (8 * TYPES[name].itemsize) == 0


@pytest.mark.parametrize("family", [integer_rows, float_rows, conversion_rows])
def test_instructions_are_exact(ptx, family):
    random, wrong = np.random.default_rng(1), []
    texts = {text for text, _, _ in family()}
    for index, (text, signature, function) in enumerate(ROWS):
        if text not in texts:
            continue
        result, *names = signature.split()
        with np.errstate(all="ignore"):
            arrays = [np.zeros(COUNT, TYPES[result]), *(samples(name, random) for name in names)]
            launch(ptx, f"k{index}", *arrays, block=COUNT)
            columns = [
                (a.astype("f8") if is_float(n) else a).tolist() for a, n in zip(arrays, [result, *names], strict=True)
            ]
            for actual, *values in zip(*columns, strict=True):
                expected = function(*values)  # None where PTX leaves it open
                if expected is not None and not agree(actual, expected, result):
                    wrong.append(f"{text} of {values} gives {actual}, not {expected}")
                    break
    assert not wrong, "\n".join(wrong)
