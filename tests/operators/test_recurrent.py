import numpy as np
import pytest

from support import Builder

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, HIDDEN = 5, 3, 6


def layer(g, name, x, features, *, full=True, lengths=None, dtype=np.float32, **attributes):
    count, rows = 2 if attributes.get("direction") == "bidirectional" else 1, GATES[name] * HIDDEN
    operands = [x, g.weight([count, rows, features], dtype, 0.4), g.weight([count, rows, HIDDEN], dtype, 0.4)]
    if full:
        operands += [g.weight([count, 2 * rows], dtype), lengths, g.input([count, BATCH, HIDDEN], dtype)]
    if full and name == "LSTM":
        operands += [g.input([count, BATCH, HIDDEN], dtype), g.weight([count, 3 * HIDDEN], dtype)]
    return g.multi(name, 3 if name == "LSTM" else 2, *operands, hidden_size=HIDDEN, **attributes)


@pytest.mark.parametrize("lengths", [None, [5, 1, 3], [5, 5, 5], [0, 2, 4]])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("name", GATES)
def test_directions_and_lengths(agree, name, direction, lengths):
    g = Builder()
    given = lengths and (g.constant if min(lengths) == STEPS else g.feed)(np.array(lengths, np.int32))
    outputs = layer(g, name, g.input([STEPS, BATCH, 4]), 4, lengths=given, direction=direction)
    agree(g, outputs, kernel=direction == "bidirectional" and lengths == [5, 1, 3])


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("RNN", {"clip": 0.5}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"linear_before_reset": 1}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["Sigmoid", "Softplus"]}),
        ("GRU", {"activations": ["Softsign", "Elu"], "activation_alpha": [0.7]}),
        ("GRU", {"activations": ["Sigmoid", "ThresholdedRelu"], "activation_alpha": [0.2]}),
        ("GRU", {"activations": ["Sigmoid", "Affine"], "activation_alpha": [0.2], "activation_beta": [0.1]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.1, 1.5],
                "activation_beta": [0.4, 0.8],
            },
        ),
    ],
)
@pytest.mark.parametrize("full", [False, True])
def test_attributes(agree, name, attributes, full):
    g = Builder()
    agree(g, layer(g, name, g.input([STEPS, BATCH, 4]), 4, full=full, **attributes))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", GATES)
def test_a_stack_of_layers(agree, name, dtype):
    g = Builder()
    x = g.input([STEPS, BATCH, HIDDEN], dtype)
    for _ in range(3):
        x = g.op("Squeeze", layer(g, name, x, HIDDEN, full=False, dtype=dtype)[0], [1])
    agree(g, x, kernel=name == "LSTM")


def test_weights_of_the_wrong_width_are_refused(failure):
    g = Builder()
    assert "[1, 24, 4]" in failure(g, layer(g, "LSTM", g.input([STEPS, BATCH, 4]), 5)[0])
