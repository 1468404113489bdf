"""A small BERT-like text classifier with seeded random weights, written directly in ONNX."""

import numpy as np
import onnx

from harness.builder import Builder
from harness.command import Inputs

TOKENS, WIDTH, HEADS, VOCABULARY, CLASSES = 32, 64, 4, 256, 10


def linear(g: Builder, x: str, fan_in: int, fan_out: int) -> str:
    product = g.op("MatMul", x, g.weight([fan_in, fan_out], scale=fan_in**-0.5))
    return g.op("Add", product, g.weight([fan_out], scale=0.1))


def norm(g: Builder, x: str) -> str:
    return g.op("LayerNormalization", x, 1 + g.random([WIDTH], scale=0.1), g.weight([WIDTH], scale=0.1))


def attention(g: Builder, x: str, bias: str) -> str:
    def heads(order: list[int]) -> str:
        return g.op("Transpose", g.op("Reshape", linear(g, x, WIDTH, WIDTH), [1, TOKENS, HEADS, -1]), perm=order)

    scores = g.op("Mul", g.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), (WIDTH / HEADS) ** -0.5)
    mixed = g.op("MatMul", g.op("Softmax", g.op("Add", scores, bias), axis=-1), heads([0, 2, 1, 3]))
    return linear(g, g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [1, TOKENS, WIDTH]), WIDTH, WIDTH)


def build(layers: int = 2) -> tuple[onnx.ModelProto, Inputs]:
    """Return the model and a padded input for it. The outputs are the hidden states and the class scores."""
    g = Builder()
    tokens = g.feed(g.rng.integers(0, VOCABULARY, (1, TOKENS)), "input_ids")
    mask = g.feed((np.arange(TOKENS) < TOKENS - 5).astype(np.int64)[None], "attention_mask")
    bias = g.op("Where", g.op("Cast", mask, to=onnx.TensorProto.BOOL), 0.0, float(np.finfo(np.float32).min))

    x = norm(g, g.op("Add", g.op("Gather", g.weight([VOCABULARY, WIDTH]), tokens), g.weight([TOKENS, WIDTH])))
    for _ in range(layers):
        x = norm(g, g.op("Add", x, attention(g, x, bias)))
        x = norm(g, g.op("Add", x, linear(g, g.op("Gelu", linear(g, x, WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH)))
    return g.model(x, linear(g, g.op("Gather", x, 0, axis=1), WIDTH, CLASSES)), g.inputs
