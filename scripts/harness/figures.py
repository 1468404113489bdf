"""The figures of a compiled model that need no GPU: compile time, emulator time and counts."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from harness.accuracy import TOLERANCE, compare_all, reference
from harness.case import Case
from harness.command import Report, compile_model, run_model, shapes_of


@dataclass
class Cost:
    """Of one command, on this machine."""

    seconds: float
    peak_gib: float


@dataclass
class Figures:
    compiled: Report
    ran: Report
    compile_cost: Cost
    run_cost: Cost
    error: float


def matrix_flops(case: Case) -> int:
    """Two for each multiply-add of the model's MatMul, Gemm, Conv and recurrent nodes, by ONNX Runtime's shapes."""
    model = onnx.load(case.model)
    nodes = [node for node in model.graph.node if node.op_type in ("MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN")]
    names = sorted({name for node in nodes for name in (*node.input[:3], node.output[0]) if name})
    del model.graph.output[:]
    for index, name in enumerate(names):
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [f"shape of {index}"]))
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(f"shape of {index}"))
    shapes = dict(zip(names, reference(model, case.inputs), strict=True))

    def multiply_adds(node: onnx.NodeProto) -> int:
        x, w = shapes[node.input[0]], shapes[node.input[1]]
        if node.op_type in ("LSTM", "GRU", "RNN"):
            return int(x[:2].prod() * (w.prod() + shapes[node.input[2]].prod()))
        y = shapes[node.output[0]]
        depth = {"MatMul": x[-1], "Gemm": x.prod() // y[0], "Conv": w[1:].prod()}[node.op_type]
        return int(y.prod() * depth)

    return 2 * sum(map(multiply_adds, nodes))


def measure(case: Case, precision: str, checkers: bool = False, **options: Any) -> Figures:
    """Compile with no cache and run in the emulator. Raise WrongValue if an output is wrong."""
    with tempfile.TemporaryDirectory() as scratch:
        artifact, log = Path(scratch, "model.bfm"), Path(scratch, "time.txt")
        # A child's own rusage would count this process's memory at the fork.
        timed = {"under": ["/usr/bin/time", "--format=%e %M", "--output", log], "timeout": 3600}

        def cost() -> Cost:
            seconds, kib = log.read_text().split()
            return Cost(float(seconds), int(kib) / 2**20)

        options = {"shape": shapes_of(case.inputs), "precision": precision, "no_cache": True, **options}
        compiled, compile_cost = compile_model(case.model, artifact, **options, **timed), cost()
        run, run_cost = run_model(artifact, case.inputs, device="emulator", check=checkers, **timed), cost()
    error = compare_all(run.outputs, case.expected, TOLERANCE[precision])
    return Figures(compiled, run.report, compile_cost, run_cost, error)
