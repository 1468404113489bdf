import pytest

from support import Builder, compile_model, save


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
