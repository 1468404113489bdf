"""Bad input gets its exit code and a message with the way out, and harms no file."""

import json

import numpy as np
import pytest

from support import Builder, cli, compile_model, default_device, flags, refusal, save, save_inputs

OLD = b"an earlier result"


def compile_refusal(model, *words):
    artifact = model.with_name("old.bfm")
    artifact.write_bytes(OLD)
    before = set(model.parent.iterdir())
    message = refusal("compile", model, "-o", artifact, *words)
    assert artifact.read_bytes() == OLD
    assert set(model.parent.iterdir()) == before
    return message


def run_refusal(artifact, inputs, code=2):
    out = artifact.with_name("out")
    words = flags(input=save_inputs(inputs, artifact.parent), device=default_device())
    message = refusal("run", artifact, "-o", out, *words, code=code)
    assert not list(out.glob("*"))
    return message


def symbolic_model(folder):
    g = Builder()
    return save(g.model(g.op("Relu", g.feed(g.random([2, 5]), "tokens", dims=[2, "sequence"]))), folder)


@pytest.fixture
def artifact(tmp_path):
    compile_model(symbolic_model(tmp_path), tmp_path / "m.bfm", dim={"sequence": 5})
    return tmp_path / "m.bfm"


def test_unsupported_operators_are_listed_together(tmp_path):
    g = Builder()
    x = g.op("Frobnicate", g.input([4]), domain="com.example")
    message = compile_refusal(save(g.model(g.op("Twiddle", x, domain="com.example")), tmp_path))
    assert "model.onnx" in message and "Frobnicate" in message and "Twiddle" in message


def test_a_shape_that_depends_on_data_is_refused(tmp_path):
    g = Builder()
    assert "NonZero" in compile_refusal(save(g.model(g.op("NonZero", g.input([4]))), tmp_path))


def test_an_unbound_dimension_shows_the_flag_to_add(tmp_path):
    message = compile_refusal(symbolic_model(tmp_path))
    assert "tokens" in message and "--dim sequence=" in message


@pytest.mark.parametrize("shape", ["tokens=3x5", "tokens=2x5x1", "words=2x5"])
def test_a_shape_flag_that_contradicts_the_model_names_the_input(tmp_path, shape):
    assert "tokens" in compile_refusal(symbolic_model(tmp_path), "--shape", shape)


def test_a_truncated_model_is_refused(tmp_path):
    model = symbolic_model(tmp_path)
    model.write_bytes(model.read_bytes()[:40])
    assert "model.onnx" in compile_refusal(model)


def test_with_json_a_failure_prints_one_object(tmp_path):
    done = cli("compile", symbolic_model(tmp_path), "-o", tmp_path / "m.bfm", "--json")
    assert done.returncode == 2
    assert "sequence" in str(json.loads(done.stdout)["error"])


@pytest.mark.parametrize(
    ("inputs", "mentions"),
    [
        pytest.param({"tokens": np.zeros((5, 2), np.float32)}, ["tokens", "[5, 2]", "[2, 5]"], id="shape"),
        pytest.param({"tokens": np.zeros((2, 5), np.int32)}, ["tokens", "int32", "float32"], id="type"),
        pytest.param({"words": np.zeros((2, 5), np.float32)}, ["words", "tokens"], id="name"),
        pytest.param({}, ["--input", "tokens"], id="missing"),
    ],
)
def test_a_wrong_input_is_told_from_the_right_one(artifact, inputs, mentions):
    message = run_refusal(artifact, inputs)
    assert all(word in message for word in mentions), message


@pytest.mark.parametrize("damage", ["truncated", "one bit", "empty"])
def test_a_damaged_artifact_is_refused(artifact, damage):
    data = bytearray(artifact.read_bytes())
    middle = len(data) // 2
    data[middle] ^= 1
    artifact.write_bytes({"truncated": data[:middle], "one bit": data, "empty": b""}[damage])
    assert "m.bfm" in run_refusal(artifact, {"tokens": np.zeros((2, 5), np.float32)})


@pytest.mark.parametrize("index", [7, -8, 2**32])
def test_an_index_out_of_range_is_a_device_error(tmp_path, index):
    g = Builder()
    model = g.model(g.op("Gather", g.weight([7, 4]), g.feed(np.array([1, index]))))
    compile_model(save(model, tmp_path), tmp_path / "m.bfm")
    assert "range" in run_refusal(tmp_path / "m.bfm", g.inputs, code=1)
