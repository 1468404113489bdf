import json

from support import Builder, call, cli, refusal, save


def test_an_open_model_shows_what_it_lacks(small):
    report = call("inspect", small.onnx)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": None, "declared_shape": "[batch, 8]"}]
    assert (report["unbound_dims"], report["unsupported"], report["ready"]) == (["batch"], [], False)
    assert {row["name"]: row["count"] for row in report["operators"]} == {"MatMul": 1, "Softmax": 1}
    shown = cli("inspect", small.onnx).stdout
    assert '"x" float32[batch, 8]' in shown and "--dim batch=" in shown


def test_a_bound_model_shows_every_size(small):
    report = call("inspect", small.onnx, dim={"batch": 3})
    assert [row["shape"] for row in report["outputs"]] == [[3, 600], [3, 600]]
    assert (report["unbound_dims"], report["ready"], report["refusal"]) == ([], True, None)


def test_it_shows_the_refusal_that_compile_gives(tmp_path):
    g = Builder()
    x = g.op("Frobnicate", g.input([4], name="red\x1b[31m"), domain="com.example")
    model = save(g.model(g.op("Twiddle\x1b[2J", g.op("Relu", x), domain="com.example")), tmp_path)
    report = call("inspect", model)
    assert report["unsupported"] == ["com.example.Frobnicate", "com.example.Twiddle\x1b[2J"]
    assert report["refusal"] == json.loads(cli("compile", model, "-o", tmp_path / "m.bfm", "--json").stdout)["error"]
    assert "\x1b" not in cli("inspect", model).stdout


def test_a_compiled_model_shows_its_ports_and_plan(small):
    report = call("inspect", small.bfm)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [2, 8]}]
    assert (report["target"], report["compile"]["nodes"]) == ("h100", 2)
    assert report["weight_bytes"] >= 8 * 600 * 4


def test_a_file_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "page.onnx").write_text("<!DOCTYPE html><html></html>")
    assert "page.onnx" in refusal("inspect", tmp_path / "page.onnx")
