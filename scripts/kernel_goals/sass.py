"""Reads machine code, through NVIDIA's disassembler."""

import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

WARPS_IN_GROUP = 4


@dataclass
class Loop:
    instructions: int
    flops: int  # one warp's share, in one trip

    @property
    def instructions_per_mflop(self) -> float:
        return 1e6 * self.instructions / self.flops


def tool(name: str) -> str:
    """From NVIDIA's wheels, as scripts/setup installs them, or from a toolkit."""
    wheels, cache = (
        Path(sysconfig.get_path("purelib"), "nvidia/cu13"),
        Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "blockfuse/cuda"),
    )
    for folder in (wheels, os.environ.get("CUDA_HOME", "/usr/local/cuda"), cache):
        if found := shutil.which(name, path=Path(folder, "bin")):
            return found
    raise FileNotFoundError(f"{name} was not found. Install it with: scripts/setup models")


def disassemble(cubin: Path) -> str:
    return subprocess.check_output([tool("nvdisasm"), "--print-code", cubin], stderr=subprocess.DEVNULL, text=True)


def main_loop(sass: str) -> Loop | None:
    """The shortest loop that holds a warpgroup's matrix instruction."""
    labels: dict[str, int] = {}
    flops: list[int] = []  # of each instruction so far
    loops = []
    for line in sass.splitlines():
        if label := re.match(r"\s*(\.L_\w+):", line):
            labels[label[1]] = len(flops)
        elif re.match(r"\s*/\*[0-9a-f]+\*/", line):
            shape = re.search(r"HGMMA\.(\d+)x(\d+)x(\d+)\.", line)
            flops.append(2 * int(shape[1]) * int(shape[2]) * int(shape[3]) // WARPS_IN_GROUP if shape else 0)
            branch = re.search(r"\bBRA\b.*\((\.L_\w+)\)", line)
            if branch and branch[1] in labels:
                body = flops[labels[branch[1]] :]
                loops.append(Loop(len(body), sum(body)))
    return min((loop for loop in loops if loop.flops), key=lambda loop: loop.instructions, default=None)


def serialisations(ptx: Path) -> int:
    """How often ptxas says that it made wgmma wait, which costs most of its speed."""
    command = [tool("ptxas"), "--verbose", "--gpu-name", "sm_90a", str(ptx), "--output-file", f"{ptx}.cubin"]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).count("instructions are serialized")
