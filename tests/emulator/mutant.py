"""A .bfm to damage on purpose. Its layout is in docs/formats.md, and its task table's in kerneldb/kernels/task.cuh."""

import ctypes
import json
import struct
import subprocess
from dataclasses import dataclass

import numpy as np

from support import executable

PTX, TASKS = 2, 3
ARENA = 1
NO_RECORD = 0xFFFFFFFF
TENSOR_NOTE = np.dtype([("slot", "u4"), ("written", "u4"), ("offset", "u8"), ("bytes", "u8")])


@dataclass
class Task:
    number: int
    previous: int | None  # on its vEU
    signal: int
    pointers: np.ndarray  # these two are views of the file
    waits: np.ndarray  # rows of (counter, signals)


class Mutant:
    def __init__(self, path):
        self.data = bytearray(path.read_bytes())
        notes = json.loads(subprocess.check_output([executable().parent / "tests" / "bfm_notes", path]))
        tensors = np.array([tuple(note) for note in notes["tensors"]], TENSOR_NOTE)
        self.tensors = np.frombuffer(self.data, TENSOR_NOTE, len(tensors), self.data.index(tensors.tobytes()))
        self.operators = [self.tensors[first : first + count] for first, count in notes["operators"]]
        self.arguments = notes["arguments"]
        self.ptx = self.section(PTX)

    def section(self, index):
        offset, size = struct.unpack_from("<QQ", self.data, 32 + 16 * index)
        return memoryview(self.data)[offset : offset + size]

    def overwrite(self, match, text=b""):
        self.ptx[match.start() : match.end()] = text.ljust(len(match[0]))

    def tasks(self):
        """Those of a model with one launch, in the order of their numbers."""
        (entry,), table, tasks = self.arguments, np.frombuffer(self.section(TASKS), "u4").reshape(-1, 2), []
        for record in table[entry + 1 :].flat[: table[entry, 0]].tolist():
            previous = None
            while record != NO_RECORD:
                number, _, counts, wait_count, signal, following = table[record : record + 3].flatten().tolist()
                pointers, waits = np.split(table[record + 3 :][: (counts >> 16) + wait_count], [counts >> 16])
                tasks.append(Task(number, previous, signal, pointers.view("u8")[:, 0], waits))
                previous, record = number, following
        return sorted(tasks, key=lambda task: task.number)

    def save(self, path):
        digest = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
        digest.restype = ctypes.c_uint64  # the low half
        struct.pack_into("<Q", self.data, 8, digest(bytes(self.data[16:]), ctypes.c_size_t(len(self.data) - 16)))
        path.write_bytes(self.data)
        return path
