"""GPU time is rare, so scripts/gpu-check has to work on its first real use."""

import json
import os
import subprocess
import time
from pathlib import Path

import faulty_steps as steps
from gpu_check.runner import Runner, Step
from support import ROOT, executable


def test_a_crash_or_a_hang_costs_one_step_and_keeps_its_findings(tmp_path):
    runner = Runner(tmp_path / "results.json", tmp_path, {"version": 1})
    first = [Step("hang", steps.hang, limit=3), Step("crash", steps.crash), Step("fail", steps.fail)]
    second = [
        Step("dependent", steps.peek, needs=["crash"]),
        Step("skip", steps.skip),
        Step("peek", steps.peek, {"path": str(runner.output)}),
    ]
    runner.run_phase(first, 3, time.monotonic() + 100)
    runner.run_phase(second, 1, time.monotonic() + 100)
    runner.run_phase([Step("late", steps.fail)], 1, time.monotonic())

    saved = json.loads(runner.output.read_text())["steps"]
    assert {name: step["status"] for name, step in saved.items()} == {
        "hang": "timed out",
        "crash": "failed",
        "fail": "failed",
        "dependent": "not run",
        "skip": "skipped",
        "peek": "passed",
        "late": "not run",
    }
    assert saved["crash"]["results"] == {"before": "the crash"}
    assert "the reason" in saved["fail"]["log"]
    assert "hang" in saved["peek"]["results"]["saved so far"]
    child = Path(f"/proc/{saved['hang']['results']['child']}/stat")
    assert not child.exists() or child.read_text().split()[2] == "Z"


def test_the_rehearsal_passes_every_step(tmp_path):
    command = [ROOT / "scripts/gpu-check", "--emulator", "--seconds", "1200", "-o", tmp_path / "results.json"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "BLOCKFUSE": str(executable())})
    saved = json.loads((tmp_path / "results.json").read_text())["steps"]
    assert {name: step for name, step in saved.items() if step["status"] != "passed"} == {}
    assert done.returncode == 0, done.stderr
    assert saved["values lstm fp16 level 2"]["results"]["launches"] == 1
    assert saved["time lstm level 2"]["results"]["level 2"]["source"] == "predicted"
    assert saved["torch.compile lstm"]["results"]["torch.compile"]["source"] == "CPU"
    assert saved["tune"]["results"]["db"]["records"] and saved["tune"]["results"]["tuned"]["source"] == "predicted"
    assert "(predicted)" in done.stdout
