"""The runtime library, as a C program uses it."""

import re
import subprocess

import numpy as np

from support import ROOT, executable, reference

BUILD = executable().parent


def output_of(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def test_the_example_prints_the_right_values(small):
    lines = output_of(BUILD / "run_model", small.bfm).splitlines()[1:]
    expected = reference(small.proto, {"x": np.arange(16, dtype=np.float32).reshape(2, 8) / 100})
    for line, array in zip(lines, expected, strict=True):
        np.testing.assert_allclose(
            [float(word) for word in line.split("[2, 600]:")[1].split()], array[0, :8], rtol=1e-3
        )


def test_the_library_exports_its_header_and_needs_only_the_c_library():
    declared = re.findall(r"^BF_API [^(]*\b(bf_\w+)\(", (ROOT / "include" / "blockfuse.h").read_text(), re.M)
    exported = re.findall(r" T (bf_\w+)", output_of("nm", "-D", BUILD / "libblockfuse.so"))
    assert sorted(exported) == sorted(declared)
    needed = re.findall(r"\(NEEDED\).*\[lib([a-z]+)", output_of("readelf", "-d", BUILD / "libblockfuse.so"))
    assert "c" in needed and set(needed) <= {"c", "m", "dl", "pthread", "asan", "ubsan"}
