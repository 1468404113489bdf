"""Each checker against a kernel with one fault, and against that kernel without it."""

import re

import numpy as np
import pytest

from emulator.launcher import Fault, Unwritten, kernels, launch

pytestmark = pytest.mark.emulator

APART = "race: .* no release and acquire between them"
TOGETHER = "race: .* shared memory have no barrier between them"
# Which of the two shows depends on whether the read or the write runs first.
EARLY = f"{APART}|uninitialised read"
IN_FLIGHT = "before the wait of the asynchronous copy that writes it"
STILL_READ = "before the wait of an asynchronous operation that reads it"

# For each kernel of faults.cu: what bug 1, 2, ... is, and the report that it must draw.
FAULTS = {
    "hand_off": {
        "no barrier before the release": EARLY,
        "a relaxed signal": APART,
        "a release for one block": APART,
        "a relaxed wait": APART,
        "no barrier after the acquire": EARLY,
        "a write after the release": APART,
        "a cached read": "stale read: .* ld.global.nc",
    },
    "fences": {"a fence for one block": APART, "no fence after the wait": APART, "a write after the fence": APART},
    "reuse": {"an earlier reader is not awaited": APART},
    "counter": {"a plain read among atomics": "race", "atomics for one block": APART},
    "neighbouring_bytes": {"one byte is written twice": APART},
    "tile": {
        "read after write": f"{TOGETHER}|uninitialised read",
        "write after read": TOGETHER,
        "a shuffle for a warp barrier": TOGETHER,
        "lanes store different values": TOGETHER,
    },
    "unwritten": {
        "half a word": "uninitialised read: .* byte 36 of shared",
        "global": "uninitialised read: .* address",
    },
    "stray": {
        "past shared memory": "out of bounds: 4 bytes at byte 256 of shared memory",
        "past local memory": "out of bounds: .* local memory",
        "past an allocation": "out of bounds: .* where there are 4096",
        "misaligned": "misaligned access: .* multiple of 8",
        "null": "out of bounds: .* address 0x0, where nothing is allocated",
        "trap": "trapped",
    },
    "copies": {
        "no commit": IN_FLIGHT,
        "the source changes": STILL_READ,
        "the barrier comes before the wait": TOGETHER,
        "one group too few": IN_FLIGHT,
    },
    "barriers": {
        "half a warp": "divergent barrier: threads of one warp",
        "half a block": "divergent barrier: warps of one block",
        "two named barriers": "deadlock(.|\n)*at a barrier",
        "a wrong member mask": "mask leaves it out",
    },
    "everyone_waits": {"one signal too few": "deadlock(.|\n)*polling"},
    "bulk": {
        "no init": "uninitialised read",
        "too many bytes expected": "deadlock(.|\n)*of shared memory",
        "the wrong parity": "before the wait on the mbarrier|deadlock",
        "no proxy fence": "no fence.proxy.async",
        "the source is reused": STILL_READ,
        "only the read is awaited": IN_FLIGHT,
    },
    "copies_on_mbarrier": {"no wait": "before the wait on the mbarrier"},
    "registers": {"more are taken than were given back": "deadlock"},
    "product": {
        "no proxy fence": "no fence.proxy.async",
        "the operand is reused": STILL_READ,
        "no wait at all": "exits before the wait",
    },
}
SEEDS = range(6)


def run(entry, bug, **settings):
    data, fresh = np.zeros(1024, "i4"), Unwritten(np.zeros(1024, "i4"))
    shape = {"grid": 2, "block": {"product": 128, "registers": 384}.get(entry, 64)}
    launch(kernels("faults.cu"), entry, data, fresh, np.int32(bug), **shape | settings)


@pytest.mark.parametrize("entry", FAULTS)
def test_a_right_kernel_draws_no_report(entry):
    for seed in SEEDS:
        run(entry, 0, seed=seed)


@pytest.mark.parametrize(
    ("entry", "bug", "report"),
    [
        pytest.param(entry, bug, report, id=f"{entry}: {name}")
        for entry, faults in FAULTS.items()
        for bug, (name, report) in enumerate(faults.items(), 1)
    ],
)
def test_a_fault_is_reported_in_every_order(entry, bug, report):
    for seed in SEEDS:
        with pytest.raises(Fault, match=report):
            run(entry, bug, seed=seed)


def test_a_race_names_both_lines():
    with pytest.raises(Fault) as caught:
        run("hand_off", 2)
    lines = kernels("faults.cu").splitlines()
    found = re.findall(r"\n  (.*): block (\d), thread \d+, PTX line (\d+)", str(caught.value))
    named = [(label, block, lines[int(line) - 1].split(".")[0].strip()) for label, block, line in found]
    assert named == [("read", "1", "ld"), ("earlier write", "0", "st")]


def test_stray_accesses_are_stopped_without_the_checkers():
    for bug, report in enumerate(FAULTS["stray"].values(), 1):
        with pytest.raises(Fault, match=report):
            run("stray", bug, check=False)


@pytest.mark.parametrize(
    ("fits", "too_much", "report"),
    [
        ({"grid": 32}, {"grid": 33}, "deadlock.* only 32 of 33 blocks can be resident"),
        ({"grid": 32, "cooperative": 1}, {"grid": 33}, "cooperative launch has 33 blocks, and only 32"),
        ({"grid": 8, "cooperative": 1, "registers": 128}, {"registers": 129}, "only 6 can be resident"),
        ({"grid": 2, "cooperative": 1, "shared": 113 << 10}, {"shared": 114 << 10}, "only 1 can be resident"),
        ({"grid": 1, "shared": 227 << 10}, {"shared": (227 << 10) + 1}, "sm_90 allows it 232448"),
        ({"grid": 1, "shared": 99 << 10, "sm": 89}, {"shared": 100 << 10}, "sm_89 allows it 101376"),
        ({"grid": 1, "block": 1024, "registers": 64}, {"registers": 65}, "do not fit in an SM"),
        ({"grid": 1, "block": 1024}, {"block": 1025}, "1025 threads"),
    ],
)
def test_a_launch_that_a_gpu_would_refuse(fits, too_much, report):
    run("everyone_waits", 0, sms=1, **fits)
    with pytest.raises(Fault, match=report):
        run("everyone_waits", 0, sms=1, **fits | too_much)


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("frob.u32 %r0, %r1;", "frob.u32: the emulator does not know"),
        ("ret; add.odd.u32 %r0, %r1, 1;", "add.odd.u32: the emulator does not know"),
        ("ld.global.mmio.u32 %r0, [%rd0];", "does not know"),
        (
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%rd0, %rd1}, {%rd0}, {%rd0}, {%rd0, %rd1};",
            "does not know",
        ),
        ("add.u32 %r0, %r1;", "too few operands"),
        ("add.u32 %r0, %r1, 1, 2;", "too many operands"),
        ("add.u64 %rd0, %r1, 1;", "%r1 has the wrong type"),
        ("mov.u32 %r0, %r2;", "%r2 is not declared"),
        ("bra NOWHERE;", "no label NOWHERE"),
        ("call vprintf;", "vprintf has no body"),
        ("call again;", "no recursion"),
    ],
)
def test_ptx_that_the_emulator_cannot_run_is_refused(body, report):
    ptx = ".version 9.0\n.target sm_90a\n.func again { call again; } .entry k() { .reg .b32 %r<2>; .reg .b64 %rd<2>; "
    with pytest.raises(Fault, match=f"PTX line 3: .*{report}"):
        launch(ptx + body + "}", "k")
