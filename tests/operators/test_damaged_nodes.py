"""Node tests with one thing changed. Whatever the change, the answer is a result or a message, never a crash."""

import os
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper

from harness.evaluator import evaluate
from harness.node_tests import cases
from support import CommandError

ROUNDS = int(os.environ.get("BLOCKFUSE_TEST_ROUNDS", "4"))
NUMBERS = [0, 1, -1, 2, 3, -7, 13, 2**10, 2**41, 2**63 - 1, -(2**63)]
TYPES = [np.float16, np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64, np.uint64, bool]


def change_shape(rng, value):
    shape = list(value.shape)
    place = rng.integers(len(shape) + 1)
    shape[place : place + rng.integers(2)] = [[], [0], [1], [2], [1] * 7][rng.integers(5)]
    return np.resize(value, shape)


def change_value(rng, value):
    value = value.copy()
    if value.size:
        value.flat[rng.integers(value.size)] = np.array(rng.choice(NUMBERS)).astype(value.dtype)
    return value


def change_attribute(rng, node):
    """Set one of the operator's attributes to an odd value, or remove it."""
    schema = (
        onnx.defs.get_schema(node.op_type, domain=node.domain) if onnx.defs.has(node.op_type, node.domain) else None
    )
    known = {name: int(a.type) for name, a in schema.attributes.items()} if schema else {}
    known |= {a.name: a.type for a in node.attribute}
    if not known:
        return
    name = rng.choice(sorted(known))
    old = next((a for a in node.attribute if a.name == name), None)
    number, items = int(rng.choice(NUMBERS)), list(old.ints) if old else [1, 1]
    place = rng.integers(len(items) + 1)
    items[place : place + 1] = [number]
    value = {AttributeProto.INT: number, AttributeProto.FLOAT: float(number), AttributeProto.INTS: items}.get(
        known[name]
    )
    if old:
        node.attribute.remove(old)
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def damaged(rng, model, inputs):
    model, inputs = onnx.ModelProto.FromString(model.SerializeToString()), dict(inputs)
    node, kind = model.graph.node[-1], rng.integers(8)
    if kind < 2 or not inputs:
        change_attribute(rng, node)
    elif kind == 2:
        node.input[rng.integers(len(node.input))] = ""
    elif kind == 3:  # one length changes wherever it occurs, so that the operands still agree
        old, new = rng.integers(1, 7), rng.integers(2)
        inputs = {name: np.resize(x, [new if n == old else n for n in x.shape]) for name, x in inputs.items()}
    else:
        name = rng.choice(sorted(inputs))
        retyped = inputs[name].astype(TYPES[rng.integers(len(TYPES))])
        inputs[name] = [retyped, change_value(rng, inputs[name]), *[change_shape(rng, inputs[name])] * 2][kind - 4]
    for port in model.graph.input:
        value = inputs[port.name]
        port.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape))
    for port in model.graph.output:
        port.ClearField("type")
    return model, inputs


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_change_to_a_node_crashes():
    by_operator = defaultdict(list)
    for case in cases():
        if case.is_plain and len(case.model.graph.node) == 1:
            by_operator[case.model.graph.node[0].op_type].append(case)
    rng, crashes, refusals = np.random.default_rng(0), [], 0
    for group in by_operator.values():
        for _ in range(ROUNDS):
            case = group[rng.integers(len(group))]
            model, inputs = damaged(rng, case.model, case.feeds())
            try:
                evaluate(model, inputs)
            except CommandError as error:
                refusals += error.code == 2
                if error.code not in (1, 2, 3):
                    crashes.append(f"{onnx.printer.to_text(model.graph)}\n{error}")
    assert not crashes, "\n".join(crashes)
    assert refusals > 0
