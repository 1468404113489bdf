"""Checks a model with the reference evaluator alone."""

from harness.accuracy import compare_all, reference
from harness.evaluator import evaluate


def check_evaluator(model, inputs, expected=None):
    """Like `check`. The evaluator rounds each node once, so it is held to a tighter tolerance than a kernel."""
    compare_all(evaluate(model, inputs), reference(model, inputs) if expected is None else expected, 1e-5)
