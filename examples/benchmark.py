"""Compiles models, runs them in the emulator, compares them with ONNX Runtime and prints their figures.

It needs no GPU. For times on a GPU, and PyTorch's beside them, run scripts/gpu-check.

    scripts/benchmark                       MiniLM and ResNet-18
    scripts/benchmark pretrained --precision model
    scripts/benchmark rammer --level 0 --level 2
"""

import itertools
import sys
from typing import Any

from harness.accuracy import PRECISIONS, WrongValue
from harness.command import CommandError
from harness.figures import Figures, measure
from harness.program import one_of, parser, run_main, table
from models import catalogue

GROUPS = {"pretrained": catalogue.PRETRAINED, "rammer": catalogue.RAMMER}
WITH_GOALS = ("minilm", "resnet18")
HEADER = ("model", "precision", "level", "operators", "launches", "stages", "registers", "spill bytes", "tensor cores")
HEADER_END = ("error", "predicted us", "compile s (CPU)", "again s (CPU)", "emulate s (CPU)", "emulate GiB")
LEGEND = """
tensor cores: their share of the matrix FLOPs, counted by the compiler and confirmed in the emulator.
error: relative L2, against ONNX Runtime. predicted us: the cost model's time on an H100, not a measurement.
compile and emulate: wall time, CPU time and peak memory on this machine. again: a second compile."""


def tensor_core_share(figures: Figures) -> float:
    """The compiler's count, which leaves out padding, but never more than the emulator saw."""
    flops = min(figures.compiled["tensor_core_flops"], figures.ran["counters"]["mma_flops"])
    return float(flops / figures.compiled["matrix_flops"])


def row(figures: Figures) -> list[Any]:
    compiled = figures.compiled
    return [
        *(compiled[field] for field in ("nodes", "launches", "stages", "registers", "spill_bytes")),
        f"{tensor_core_share(figures):.1%}",
        f"{figures.error:.1e}",
        f"{compiled['predicted_us']:.0f}",
        *(
            f"{cost.seconds:.1f} ({cost.cpu_seconds:.1f})"
            for cost in (figures.compile_cost, figures.again_cost, figures.run_cost)
        ),
        f"{figures.run_cost.peak_gib:.2f}",
    ]


def missed_goals(figures: Figures) -> list[str]:
    """For MiniLM and ResNet-18 at level 2 in fp16."""
    goals = {
        "one launch": figures.ran["launches"] == 1,
        "no register spills": figures.compiled["spill_bytes"] == 0,
        "95% of the matrix FLOPs on tensor cores": tensor_core_share(figures) >= 0.95,
        "compiles in under 30 s": figures.compile_cost.seconds < 30,
        "compiles again in under a fifth of that": figures.again_cost.seconds < figures.compile_cost.seconds / 5,
        "emulates in under 20 s": figures.run_cost.seconds < 20,
        "emulates in under 2 GiB": figures.run_cost.peak_gib < 2,
    }
    return [goal for goal, met in goals.items() if not met]


def main() -> int:
    arguments = parser(__doc__)
    arguments.prog = "scripts/benchmark"
    known = [*GROUPS, *catalogue.PRETRAINED, *catalogue.RAMMER]
    arguments.add_argument("models", nargs="*", type=one_of(known), default=WITH_GOALS, help=" ".join(known))
    arguments.add_argument("--precision", action="append", choices=PRECISIONS, help="may repeat (default: fp16, model)")
    arguments.add_argument("--level", action="append", choices=["0", "1", "2", "auto"], help="may repeat (default: 2)")
    arguments.add_argument("--check", action="store_true", help="turn on the emulator's checkers, which slow it")
    arguments.add_argument("--tiny", action="store_true", help="small versions with random weights")
    args = arguments.parse_args()
    names = [name for word in args.models for name in GROUPS.get(word, [word])]
    if args.tiny and not set(names) <= set(catalogue.RANDOM):
        arguments.error(f"only these have a tiny version: {' '.join(catalogue.RANDOM)}")

    rows: list[list[Any]] = [[*HEADER, *HEADER_END]]
    problems = []
    for name in names:
        case = catalogue.case(name, "tiny" if args.tiny else None)
        for precision, level in itertools.product(args.precision or ["fp16", "model"], args.level or ["2"]):
            title = f"{name}, {precision}, level {level}"
            print(title, file=sys.stderr, flush=True)
            try:
                figures = measure(case, precision, args.check, level=level, target="h100")
            except (CommandError, WrongValue) as error:
                problems.append(f"{title}: {error}")
                continue
            rows.append([name, precision, level, *row(figures)])
            if name in WITH_GOALS and (precision, level) == ("fp16", "2") and not (args.tiny or args.check):
                problems += [f"{title}: goal missed: {goal}" for goal in missed_goals(figures)]
    print(table(rows), LEGEND, *problems, sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    run_main(main)
