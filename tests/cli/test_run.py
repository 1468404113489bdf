"""`run`: tensor files, the choice of device, states and constants."""

import io
import json

import ml_dtypes
import numpy as np
import onnx
import pytest

from support import Builder, call, cli, compare_all, compile_model, flags, reference, refusal, save, save_inputs

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "float32", "float64", ml_dtypes.bfloat16]


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    """A model that gives back its inputs: one of each type, then other ranks."""
    g = Builder()
    names = [g.input([2, 3, 4], dtype) for dtype in TYPES] + [g.input(shape) for shape in ([], [5], [3, 0])]
    folder = tmp_path_factory.mktemp("copier")
    compile_model(save(g.model(*names), folder), folder / "m.bfm")
    return folder / "m.bfm", g.inputs


def npy_bytes(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def big_endian(array):
    return array if array.dtype.kind == "V" else array.astype(array.dtype.newbyteorder(">"))


@pytest.mark.parametrize(
    "encode",
    [
        pytest.param(npy_bytes, id="plain"),
        pytest.param(lambda array: npy_bytes(array.copy(order="F")), id="fortran order"),
        pytest.param(lambda array: npy_bytes(big_endian(array)), id="big-endian"),
        pytest.param(lambda array: npy_bytes(array, version=(2, 0)), id="version 2"),
        pytest.param(lambda array: npy_bytes(array, version=(3, 0)), id="version 3"),
        pytest.param(lambda array: onnx.numpy_helper.from_array(array).SerializeToString(), id="pb"),
    ],
)
def test_outputs_are_what_numpy_would_save(tmp_path, copier, encode):
    artifact, inputs = copier
    for name, array in inputs.items():
        (tmp_path / name).write_bytes(encode(array))
    call("run", artifact, "-o", tmp_path / "a" / "b", input={name: tmp_path / name for name in inputs})
    for index, array in enumerate(inputs.values()):
        assert (tmp_path / "a" / "b" / f"output_{index}.npy").read_bytes() == npy_bytes(array), array.dtype


GOOD = npy_bytes(np.zeros((2, 8), np.float32))


@pytest.mark.parametrize(
    ("data", "mention"),
    [
        (b"", "empty"),
        (GOOD[:9], "cut short"),
        (GOOD[:60], "cut short"),
        (GOOD[:-1], "63 bytes of data, and its shape needs 64"),
        (GOOD + GOOD, "too long"),
        (GOOD.replace(b"(2, 8)", b"(2,-8)"), "shape"),
        (GOOD.replace(b"(2, 8), }" + b" " * 30, b"(9999999999999999999999999999999, 8), }"), "impossible"),
        (b"1.0, 2.0\n3.0, 4.0\n", "not a .npy file"),
        (b"PK\3\4" + GOOD, ".npz"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (npy_bytes(np.array([{}], object)), "pickled"),
        (npy_bytes(np.zeros(2, [("a", "f4")])), "named fields"),
        (npy_bytes(np.zeros((2, 8), np.complex64)), '"<c8"'),
        (npy_bytes(np.zeros((1,) * 13)), "dimensions"),
        (npy_bytes(np.zeros((2, 8))), "astype(numpy.float32)"),
        (npy_bytes(np.zeros(16, np.float32)), "takes float32[2, 8], and the file holds float32[16]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tensor_file_is_named_with_its_fault(tmp_path, small, data, mention):
    (tmp_path / "x.npy").write_bytes(data)
    message = refusal("run", small.bfm, "--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "out")
    assert "x.npy" in message and mention in message
    assert not (tmp_path / "out").exists()


def test_an_onnx_file_is_told_from_a_compiled_model(tmp_path, small):
    assert "looks like an ONNX file" in refusal("run", small.onnx, "-o", tmp_path)
    assert "a compiled model, not ONNX" in refusal("verify", small.bfm)


def test_a_file_of_another_kind_is_not_called_a_damaged_tensor(tmp_path, small):
    (tmp_path / "x.csv").write_text("1.5,2\n3,4\n")
    for file in (tmp_path / "x.csv", small.onnx):
        assert "neither a .npy" in refusal("run", small.bfm, "-o", tmp_path, "--input", f"x={file}")


def test_a_name_may_hold_an_equals_sign(tmp_path):
    g = Builder()
    compile_model(save(g.model(g.op("Neg", g.input([3], name="a=b"))), tmp_path), tmp_path / "m.bfm", shape={"a=b": 3})
    np.save(tmp_path / "x.npy", g.inputs["a=b"])
    assert cli("run", "m.bfm", "--input=a=b=x.npy", "-o", ".", cwd=tmp_path).returncode == 0
    assert np.array_equal(np.load(tmp_path / "output_0.npy"), -g.inputs["a=b"])


@pytest.mark.parametrize(
    ("gpu", "words", "device", "note"),
    [
        ("H100,90,132", [], "gpu", ""),
        ("a slice of an H100,90,3", ["--device", "gpu"], "gpu", ""),
        ("H100,90,132", ["--device", "emulator"], "emulator", ""),
        ("H100,90,132", ["--check"], "emulator", "emulator"),
        ("H100,90,132", ["--sms", 2, "--check"], "emulator", "emulator"),
        ("none", [], "emulator", "emulator; no GPU"),
        ("A100,80,108", [], "emulator", "cannot run on this A100"),
        ("none", ["--device", "gpu"], None, "no GPU"),
        ("A100,80,108", ["--device", "gpu"], None, "Compile it again"),
    ],
)
def test_the_choice_of_device(tmp_path, small, mock_gpu, gpu, words, device, note):
    words = [*words, *flags(input=save_inputs(small.inputs, tmp_path), json=True)]
    done = cli("run", small.bfm, "-o", tmp_path, *words, env=mock_gpu(gpu))
    assert done.returncode == (0 if device else 3)
    assert note in done.stderr if note else done.stderr == ""
    if device:
        report = json.loads(done.stdout)
        assert report["device"] == device and ("counters" in report) == (device == "emulator")
        compare_all([np.load(row["file"]) for row in report["outputs"]], reference(small.proto, small.inputs), 1e-4)


def test_a_state_starts_as_zeros_or_from_a_file_and_lasts_over_runs(tmp_path):
    g = Builder()
    total = g.op("Add", g.input([40], np.int32, "total"), g.input([40], np.int32, "x"))
    compile_model(save(g.model(total, g.op("Neg", total)), tmp_path), tmp_path / "m.bfm", state={total: "total"})
    files, x = save_inputs(g.inputs, tmp_path), g.inputs["x"]
    report = call("run", tmp_path / "m.bfm", "-o", tmp_path, input={"x": files["x"]}, runs=3)
    assert [row["name"] for row in report["states"]] == ["total"]
    assert np.array_equal(np.load(tmp_path / "state_0.npy"), 3 * x)
    assert np.array_equal(np.load(report["outputs"][-1]["file"]), -3 * x)
    call("run", tmp_path / "m.bfm", "-o", tmp_path, input={"x": files["x"], "total": tmp_path / "state_0.npy"})
    assert np.array_equal(np.load(tmp_path / "state_0.npy"), 4 * x)


def test_const_fixes_an_input_that_a_shape_depends_on(tmp_path):
    g = Builder()
    model = save(g.model(g.op("Reshape", g.input([6], name="x"), g.feed(np.array([3, 2]), "shape"))), tmp_path)
    files = save_inputs(g.inputs, tmp_path)
    assert "--const" in refusal("compile", model, "-o", tmp_path / "m.bfm")
    compile_model(model, tmp_path / "m.bfm", const={"shape": files["shape"]})
    call("run", tmp_path / "m.bfm", "-o", tmp_path, input={"x": files["x"]})
    assert np.array_equal(np.load(tmp_path / "output_0.npy"), g.inputs["x"].reshape(3, 2))
