import os

import pytest

from harness.evaluator import evaluate
from support import TOLERANCE, CommandError, check, compare_all, reference


@pytest.fixture
def agree():
    """Compare the reference evaluator with `expected`, or else with ONNX Runtime.

    With kernel=True, or with BLOCKFUSE_TEST_ALL_KERNELS set, the compiled kernel is compared too.
    """

    def compare(g, outputs, expected=None, kernel=False):
        model = g.model(*([outputs] if isinstance(outputs, str) else outputs))
        expected = reference(model, g.inputs) if expected is None else expected
        compare_all(evaluate(model, g.inputs), expected, TOLERANCE["model"])
        if kernel or os.environ.get("BLOCKFUSE_TEST_ALL_KERNELS"):
            check(model, g.inputs, expected)

    return compare


@pytest.fixture
def failure():
    """The message of a model that must be refused (code 2), or must fail when it runs (code 1)."""

    def message(g, output, code=2):
        with pytest.raises(CommandError) as caught:
            evaluate(g.model(output), g.inputs)
        assert caught.value.code == code, caught.value
        return caught.value.stderr

    return message
