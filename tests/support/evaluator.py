"""Runs a model through the importer and the reference evaluator alone, with no kernel."""

import subprocess
import tempfile
from pathlib import Path

import onnx

from harness.accuracy import compare_all, reference
from harness.command import CommandError, executable, load_outputs, save_inputs


def evaluate(model, inputs):
    """Return the outputs of a model or a path, or raise CommandError."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not isinstance(model, Path):
            onnx.save(model, folder / "model.onnx")
            model = folder / "model.onnx"
        command = [executable().parent / "tests" / "evaluate", model, folder, *save_inputs(inputs, folder).values()]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
        if done.returncode:
            raise CommandError("evaluate", done.returncode, done.stderr)
        return load_outputs(folder)


def check_evaluator(model, inputs, expected=None):
    """Like `check`. The evaluator rounds each node once, so it is held to a tighter tolerance than a kernel."""
    compare_all(evaluate(model, inputs), reference(model, inputs) if expected is None else expected, 1e-5)
