"""The structure of graphs: odd but valid ones, invalid ones, and binding their inputs."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import Builder, call, check, save


def test_nodes_may_be_stored_in_any_order(agrees):
    g = Builder()
    x = y = g.input([3, 4])
    for _ in range(6):
        y = g.op("Sub", g.op("Tanh", y), x)
    model = g.model(y)
    shuffled = [model.graph.node[i] for i in g.rng.permutation(len(model.graph.node))]
    model.graph.CopyFrom(helper.make_graph(shuffled, "g", model.graph.input, model.graph.output))
    agrees(model, g.inputs)


def test_outputs_may_repeat_or_be_inputs_or_constants(agrees):
    g = Builder()
    x, weights = g.input([2, 3]), g.random([4])
    g.input([5], np.int64)
    y, data = g.op("Neg", x), g.inputs[x]
    model = g.model(y, x, y, g.op("Identity", y), g.op("Reshape", y, [6]), g.op("Abs", weights), "c1")
    agrees(model, g.inputs, [-data, data, -data, -data, -data.ravel(), abs(weights), weights])


def test_names_mean_nothing(agrees):
    names = ['a/b "c"', "*/ int\n#error", "%s%n{}", "größe\\", "x=y"]
    nodes = [helper.make_node("Neg", [names[i]], [names[i + 1]], names[-i]) for i in range(4)]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [3])] for name in [names[0], names[4]]]
    model = helper.make_model(helper.make_graph(nodes, names[1], *ports), opset_imports=[helper.make_opsetid("", 18)])
    agrees(model, {names[0]: np.float32([1, 2, 3])}, [np.float32([1, 2, 3])])


def test_a_chain_of_20000_constants_needs_no_deep_stack(agrees):
    g = Builder()
    y, one = g.constant([0, 5]), g.constant([1, 2])
    for _ in range(20000):
        y = g.op("Add", y, one)
    g.nodes.reverse()
    agrees(g.model(g.op("Add", y, g.feed(np.int64([0, 1])))), g.inputs, [np.int64([20000, 40006])])


def with_default():
    g = Builder()
    model = g.model(g.op("Mul", g.input([3]), g.constant(np.float32([2, 3, 4]))))
    model.graph.input.append(helper.make_tensor_value_info("c0", TensorProto.FLOAT, [3]))
    return model, g.inputs


def test_an_input_with_an_initializer_is_a_constant_unless_it_is_named(agrees):
    model, inputs = with_default()
    agrees(model, inputs)
    agrees(model, inputs | {"c0": np.float32([-1, 0, 1])})


def symbolic(*dims):
    g = Builder()
    return g.model(*(g.op("Neg", g.feed(np.float32([]), dims=shape)) for shape in dims))


def bound_shapes(model, folder, **flags):
    report = call("inspect", save(model, folder), **flags)
    assert report["ready"], report["refusal"]
    return [port["shape"] for port in report["outputs"]]


def test_dimensions_come_from_flags_other_inputs_and_formulas(tmp_path):
    model = symbolic(["batch", "past"], ["batch", "past + 1", "2*(past - 1)//3"], ["a size"])
    assert bound_shapes(model, tmp_path, shape={"x0": "2x6"}, dim={"a size": 0}) == [[2, 6], [2, 7, 3], [0]]
    assert call("inspect", tmp_path / "model.onnx")["unbound_dims"] == ["batch", "past", "a size"]


def test_shapes_may_disagree_on_a_name_that_the_exporter_reused(tmp_path, refused):
    assert bound_shapes(symbolic(["n"], ["n"]), tmp_path, shape={"x0": 2, "x1": 3}) == [[2], [3]]
    assert "--shape x2=" in refused(symbolic(["n"], ["n"], ["n"]), "--shape", "x0=2", "--shape", "x1=3")


@pytest.mark.parametrize(
    ("dims", "flags", "mentions"),
    [
        (["batch", "length"], [], "--dim batch=1 --dim length=128"),
        ([None, 3], [], "--shape x0=1x3"),
        ([-1, 3], [], "--shape x0=1x3"),
        (["batch"], ["--dim", "bacth=1"], 'dimensions are: "batch"'),
        (["batch"], ["--shape", "y=1"], 'inputs are: "x0"'),
        (["batch"], ["--dim", "batch=1", "--shape", "x0=2"], "Make the two agree"),
        (["n", "n"], ["--dim", f"n={2**30}"], "2^40"),
    ],
)
def test_a_wrong_binding_shows_the_way_out(refused, dims, flags, mentions):
    assert mentions in refused(symbolic(dims), *flags)


def test_a_shape_operand_that_is_an_input_needs_const(tmp_path, refused):
    g = Builder()
    model = g.model(g.op("Reshape", g.input([6]), g.op("Abs", g.feed(np.int64([-3, 2]), "target"))))
    assert "--const target=" in refused(model)
    np.save(tmp_path / "wrong.npy", np.int32([3, 2]))
    assert "int32" in refused(model, "--const", f"target={tmp_path / 'wrong.npy'}")
    np.save(tmp_path / "target.npy", g.inputs.pop("target"))
    check(model, g.inputs, [g.inputs["x0"].reshape(3, 2)], const={"target": tmp_path / "target.npy"})


def node(op_type, inputs, outputs="y", **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), "culprit", **attributes)


INVALID = {
    "cycle": ([node("Add", "x z"), node("Neg", "y", "z")], "cycle"),
    "undefined name": ([node("Add", "x ghost")], '"ghost", which nothing defines'),
    "name defined twice": ([node("Neg", "x"), node("Abs", "x")], '"y" is defined twice'),
    "missing input": ([node("Add", "x")], "input 1 is missing"),
    "extra input": ([node("Neg", "x x")], "at most 1"),
    "unknown attribute": ([node("Softmax", "x", axes=[1])], '"axes" is not supported'),
    "attribute of the wrong type": ([node("Softmax", "x", axis=1.0)], '"axis" must be an integer'),
    "flag that is not 0 or 1": ([node("ReduceSum", "x", keepdims=2)], "0 or 1"),
    "missing attribute": ([node("Concat", "x x")], '"axis" is missing'),
    "unknown choice": ([node("Gelu", "x", approximate="fast")], "none tanh"),
    "axis out of range": ([node("Softmax", "x", axis=2)], "axis 2 is out of range"),
    "repeated axis": ([node("Transpose", "x", perm=[1, 1])], "listed twice"),
    "mixed types": ([node("Add", "x five")], "must be float32"),
    "no broadcast": ([node("Transpose", "x", "t"), node("Add", "x t")], "[2, 3] and [3, 2]"),
    "inner dimensions": ([node("MatMul", "x x")], "inner dimensions"),
    "element count": ([node("Reshape", "x five")], "cannot reshape [2, 3] to [5]"),
    "constant index": ([node("Gather", "x five")], "index 5 is out of range"),
    "split sizes": ([node("Split", "x five")], "do not add up"),
    "string type": ([node("Cast", "x", to=TensorProto.STRING)], "string"),
}


@pytest.mark.parametrize(("nodes", "mentions"), INVALID.values(), ids=INVALID)
def test_an_invalid_graph_is_refused_by_node(refused, nodes, mentions):
    inputs, outputs = [helper.make_tensor_value_info("x", 1, [2, 3])], [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph(nodes, "g", inputs, outputs, [helper.make_tensor("five", TensorProto.INT64, [1], [5])])
    message = refused(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]))
    assert mentions in message
    assert '"culprit"' in message


def test_a_constant_that_would_take_days_is_refused(refused):
    g = Builder()
    total = g.op("ReduceMax", g.op("Expand", [1, 2], [2**38, 2]), keepdims=0)
    assert "operations to compute" in refused(g.model(g.op("Range", 0, total, 1)))


def test_an_opset_from_the_future_is_refused(refused):
    model = symbolic([1])
    model.opset_import[0].version = 99
    assert "opset 99" in refused(model)
