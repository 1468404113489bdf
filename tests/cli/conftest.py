import os

import pytest

from support import Builder, compile_model, executable, save


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """y = Softmax(x @ w) and h = x @ w, for x of [batch, 8]: the builder, the .onnx, and a .bfm for a batch of 2."""
    folder = tmp_path_factory.mktemp("small")
    g = Builder()
    hidden = g.op("MatMul", g.feed(g.random([2, 8]), "x", dims=["batch", 8]), g.weight([8, 600]))
    g.proto = g.model(g.op("Softmax", hidden), hidden)
    g.onnx, g.bfm = save(g.proto, folder), folder / "model.bfm"
    compile_model(g.onnx, g.bfm, dim={"batch": 2}, target="h100")
    return g


@pytest.fixture
def mock_gpu():
    """Makes an environment in which the driver is the mock of tests/mock_cuda, with the given GPU."""

    def environment(gpu="NVIDIA H100 80GB HBM3,90,132"):
        folder = executable().parent / "tests" / "mock_cuda"
        assert (folder / "libcuda.so.1").exists()
        return {**os.environ, "LD_LIBRARY_PATH": str(folder), "BLOCKFUSE_MOCK_GPU": gpu}

    return environment
