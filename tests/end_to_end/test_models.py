"""Real architectures through PyTorch's exporters, at sizes that the emulator's checkers get through quickly."""

import pytest

from models import catalogue
from support import check


@pytest.mark.parametrize("name", ["bert", "resnet18", *catalogue.RAMMER])
def test_one_launch_matches_onnx_runtime(name, tmp_path):
    case = catalogue.case(name, "tiny", tmp_path)
    for precision in ("model", "fp16"):
        assert check(case.model, case.inputs, case.expected, precision=precision).ran["launches"] == 1
