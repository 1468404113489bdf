"""Compiles kernels/cute.cu, which needs the headers of CUTLASS's package and of the CUDA toolkit."""

import ctypes
import functools
import importlib.util
import os
from pathlib import Path

from emulator.launcher import KERNELS
from support import ROOT


def toolkit():
    installed = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "blockfuse" / "cuda"
    folders = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), installed]
    return next(folder for folder in folders if (folder / "include" / "cuda.h").exists())


def text_of(nvrtc, program, what):
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


@functools.cache
def cute_ptx():
    package = importlib.util.find_spec("cutlass_library")
    if not package:  # a bare GPU machine, to which scripts/pack brings this file's output
        return (ROOT / ".pack" / "cute.ptx").read_text()
    cutlass = Path(package.origin).parent / "source" / "include"
    folders = [cutlass, toolkit() / "include", toolkit() / "include" / "cccl"]
    options = [
        b"-arch=compute_90a",
        b"-std=c++17",
        b"-default-device",
        b"-DNDEBUG",
        *(b"-I" + bytes(f) for f in folders),
    ]
    libraries = [next(toolkit().glob(f"lib*/{name}")) for name in ("libnvrtc-builtins.so.*", "libnvrtc.so.*")]
    _, nvrtc = (ctypes.CDLL(str(library)) for library in libraries)
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), (KERNELS / "cute.cu").read_bytes(), b"cute.cu", 0, None, None)
    result = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    assert result == 0, text_of(nvrtc, program, "ProgramLog")
    ptx = text_of(nvrtc, program, "PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return ptx


if __name__ == "__main__":
    print(cute_ptx())
