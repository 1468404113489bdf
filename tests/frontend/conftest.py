import pytest

from support import check, refusal, save
from support.evaluator import check_evaluator


@pytest.fixture(params=["evaluator", "kernel"])
def agrees(request):
    """agrees(model, inputs, expected=None). A fault in a lowering fails both forms; one in a pass, only one."""
    return check_evaluator if request.param == "evaluator" else check


@pytest.fixture
def refused(tmp_path):
    """refused(model, *flags) is the message with which `compile` refuses a model, or a file's bytes."""

    def compile_it(model, *flags):
        path = tmp_path / "model.onnx"
        if isinstance(model, bytes):
            path.write_bytes(model)
        else:
            save(model, tmp_path)
        message = refusal("compile", path, "-o", tmp_path / "model.bfm", *flags)
        assert str(path) in message
        assert not (tmp_path / "model.bfm").exists()
        return message

    return compile_it
