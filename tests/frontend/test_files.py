"""How tensors are encoded and stored, and files that are damaged or are no ONNX."""

import gzip
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import Builder, CommandError, save
from support.evaluator import evaluate

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90000000\n"
WEIGHTS = np.float32([1.5, -2, 3])


def returning(*tensors, cast=False):
    """A model whose outputs are its initializers, or those cast to float32."""
    names = [(t.values if isinstance(t, onnx.SparseTensorProto) else t).name for t in tensors]
    nodes = [helper.make_node("Cast", [name], [f"{name}_"], to=TensorProto.FLOAT) for name in names if cast]
    outputs = [helper.make_empty_tensor_value_info(f"{name}_" if cast else name) for name in names]
    graph = helper.make_graph(nodes, "g", [], outputs)
    for tensor in tensors:
        (graph.initializer if isinstance(tensor, TensorProto) else graph.sparse_initializer).append(tensor)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)])


@pytest.mark.parametrize("raw", [False, True])
def test_every_type_in_either_encoding(raw):
    arrays = [np.array([np.iinfo(t).min, 1, np.iinfo(t).max], t) for t in "bBhHiIlL"]
    arrays += [np.array([np.finfo(t).min, 0.1, np.inf], t) for t in "efd"] + [np.array([True, False, True])]
    tensors = [
        helper.make_tensor(f"t{i}", helper.np_dtype_to_tensor_dtype(a.dtype), [3], a.tobytes() if raw else a, raw)
        for i, a in enumerate(arrays)
    ]
    for got, want in zip(evaluate(returning(*tensors), {}), arrays, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("name", "bits"),
    [(f"FLOAT8{format}", 8) for format in ["E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ", "E8M0"]]
    + [("FLOAT4E2M1", 4), ("INT4", 4), ("UINT4", 4), ("INT2", 2), ("UINT2", 2), ("BFLOAT16", 16)],
)
def test_every_code_of_the_narrow_types(name, bits):
    tensor = TensorProto(name="t", data_type=getattr(TensorProto, name), raw_data=bytes(range(256)))
    tensor.dims.append(256 * 8 // bits - (bits < 8))
    (got,) = evaluate(returning(tensor, cast=True), {})
    np.testing.assert_array_equal(got, numpy_helper.to_array(tensor).astype(np.float32))


def test_repeated_fields_may_be_unpacked_or_come_in_pieces(tmp_path):
    unpacked = b"\x25" + WEIGHTS[0].tobytes()
    packed = b"\x22\x08" + WEIGHTS[1:].tobytes()
    placeholder = TensorProto(name="t", data_type=1, dims=[3], doc_string="?" * 13)
    data = returning(placeholder).SerializeToString().replace(b"\x62\x0d" + b"?" * 13, unpacked + packed)
    (tmp_path / "model.onnx").write_bytes(data)
    assert evaluate(tmp_path / "model.onnx", {})[0].tolist() == WEIGHTS.tolist()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "t")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    assert evaluate(returning(sparse), {})[0].tolist() == [[0, 7, 0], [0, 0, 8]]


@pytest.mark.parametrize(
    ("fields", "mentions"),
    [
        ({"dims": [3], "raw_data": b"12345678"}, "holds 8 bytes"),
        ({"dims": [3], "float_data": [1, 2]}, "holds 2 values"),
        ({"dims": [2**39]}, "holds 0 values"),
        ({"dims": [-1]}, "negative"),
        ({"dims": [2**32, 2**32]}, "2^40"),
        ({"dims": [1] * 13, "float_data": [1]}, "12 axes"),
    ],
)
def test_data_that_disagrees_with_its_shape(refused, fields, mentions):
    message = refused(returning(TensorProto(name="weights", data_type=1, **fields)))
    assert '"weights"' in message
    assert mentions in message


def external(**entries):
    tensor = TensorProto(name="weights", data_type=1, dims=[3], data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return returning(tensor)


def test_external_data_at_an_odd_offset_in_a_subfolder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w.bin").write_bytes(b"odd" + WEIGHTS.tobytes() + b"tail")
    path = save(external(location="./data/w.bin", offset=3, length=12), tmp_path)
    assert evaluate(path, {})[0].tolist() == WEIGHTS.tolist()


def test_a_model_in_a_cache_of_links(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (blobs / "1").write_bytes(external(location="w.bin").SerializeToString())
    (blobs / "2").write_bytes(WEIGHTS.tobytes())
    (snapshot / "model.onnx").symlink_to("../../blobs/1")
    (snapshot / "w.bin").symlink_to("../../blobs/2")
    assert evaluate(snapshot / "model.onnx", {})[0].tolist() == WEIGHTS.tolist()


@pytest.mark.parametrize("location", ["../model2/w.bin", "a/../../model2/w.bin", "{}/model2/w.bin", "link.bin"])
def test_external_data_may_not_leave_the_folder(tmp_path, location):
    folder, beside = tmp_path / "model", tmp_path / "model2"
    (folder / "a").mkdir(parents=True)
    beside.mkdir()
    (beside / "w.bin").write_bytes(WEIGHTS.tobytes())
    (folder / "link.bin").symlink_to(beside / "w.bin")
    with pytest.raises(CommandError, match="the model's folder") as failure:
        evaluate(save(external(location=location.format(tmp_path)), folder), {})
    assert failure.value.code == 2


@pytest.mark.parametrize(
    ("content", "entries", "mentions"),
    [
        (None, {}, '"w.bin" is missing'),
        (b"short", {}, "truncated"),
        (LFS, {}, "git lfs pull"),
        (bytes(12), {"offset": 1}, "truncated"),
        (bytes(12), {"offset": -1}, "no size"),
        (bytes(16), {"length": 16}, "need 12"),
    ],
)
def test_faults_of_external_data(tmp_path, refused, content, entries, mentions):
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    assert mentions in refused(external(location="w.bin", **entries))


ACCIDENTS = {
    "empty": b"",
    "Git LFS pointer": LFS,
    "PyTorch checkpoint": b"PK\x03\x04" + bytes(40),
    "pickle": pickle.dumps({"weight": [1.0]}, protocol=2),
    "web page": b"\n<!DOCTYPE html><html></html>",
    "safetensors": (2).to_bytes(8, "little") + b'{"a":{}}',
    "gzip": gzip.compress(b"model"),
    "JSON": b'{"architectures": []}',
}


@pytest.mark.parametrize("name", ACCIDENTS)
def test_common_accidents_are_named(tmp_path, refused, name):
    assert name in refused(ACCIDENTS[name]).replace(str(tmp_path), "")


def test_a_file_cut_anywhere_is_refused(refused):
    g = Builder()
    data = g.model(g.op("Add", g.input([2]), g.weight([2]))).SerializeToString()
    for length in range(1, len(data)):
        assert "again" in refused(data[:length])


def test_graphs_nested_without_end_are_refused(refused):
    def field(tag, body):
        length, size = b"", len(body)
        while size > 127:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        return bytes([tag]) + length + bytes([size]) + body

    graph = b""
    for _ in range(5000):
        graph = field(0x0A, field(0x2A, field(0x32, graph)))  # graph.node.attribute.g
    assert "nested" in refused(field(0x3A, graph))
