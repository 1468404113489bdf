"""What fuses with what: stages on the critical path, and weights that stay on the chip."""

import numpy as np
import pytest

from support import Builder, check


def linear(g, x, inputs, outputs):
    return g.op("Add", g.op("MatMul", x, g.weight([inputs, outputs], scale=inputs**-0.5)), g.weight([outputs]))


def transformer_layer(g, x, tokens, width):
    def heads(y, order):
        return g.op("Transpose", g.op("Reshape", y, [1, tokens, 2, width // 2]), perm=order)

    def norm(y):
        return g.op("LayerNormalization", y, g.weight([width]), g.weight([width]))

    q, k, v = (heads(linear(g, x, width, width), order) for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    mixed = g.op("MatMul", g.op("Softmax", g.op("Div", g.op("MatMul", q, k), 8.0)), v)
    mixed = g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [1, tokens, width])
    x = norm(g.op("Add", x, linear(g, mixed, width, width)))
    return norm(g.op("Add", x, linear(g, g.op("Gelu", linear(g, x, width, 2 * width)), 2 * width, width)))


def test_each_further_transformer_layer_adds_five_stages_and_no_code():
    def compiled(layers):
        g = Builder()
        x = g.input([1, 24, 64])
        for _ in range(layers):
            x = transformer_layer(g, x, 24, 64)
        return check(g.model(x), g.inputs).compiled

    two, four = compiled(2), compiled(4)
    assert four["stages"] - two["stages"] == 2 * 5
    assert four["bodies"] == two["bodies"]


def test_a_convolution_with_its_norm_residual_and_activation_is_one_stage():
    g = Builder()
    x = g.input([1, 16, 9, 9])
    for _ in range(3):
        y = g.op("Conv", x, g.weight([16, 16, 3, 3], scale=0.1), pads=[1, 1, 1, 1])
        y = g.op("BatchNormalization", y, *(g.weight([16]) for _ in range(3)), np.ones(16, np.float32))
        x = g.op("Relu", g.op("Add", x, y))
    assert check(g.model(x), g.inputs).compiled["stages"] == 3


@pytest.mark.emulator
def test_a_recurrent_layer_reads_its_weights_once():
    steps, size = 12, 128
    g = Builder()
    weights = g.weight([size, size], scale=size**-0.5)
    x = g.input([1, size])
    for _ in range(steps):
        x = g.op("Tanh", g.op("MatMul", x, weights))
    result = check(g.model(x), g.inputs, veus=2)
    assert result.compiled["stages"] == steps
    assert result.ran["counters"]["global_read_bytes"] < 2 * size * size * 4


def test_weights_are_loaded_anew_when_a_block_takes_several_lists():
    g = Builder()
    weights = g.weight([600, 600], scale=1 / 25)
    x = g.input([1, 600])
    for _ in range(3):
        x = g.op("Tanh", g.op("MatMul", x, weights))
    check(g.model(x), g.inputs, veus=300)


@pytest.mark.emulator
@pytest.mark.parametrize("window", [5, 7])
def test_a_wide_depthwise_window_reads_whole_sectors(window):
    g = Builder()
    x = g.op("Conv", g.input([1, 8, 12, 12]), g.weight([64, 8, 1, 1]))
    y = g.op("Conv", x, g.weight([64, 1, window, window]), group=64, pads=[window // 2] * 4)
    counts = check(g.model(g.op("ReduceMean", y, [2, 3]), g.op("ReduceMax", y, [2])), g.inputs).ran["counters"]
    assert 32 * counts["global_sectors"] < 1.1 * (counts["global_read_bytes"] + counts["global_write_bytes"])
