"""ONNX's backend node tests. Generating them takes seconds, so they run in shards and not as a test each."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from harness.node_tests import cases, run
from support import default_device

KNOWN = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["refused"]
SHARDS = 8


def plain():
    return [case for case in cases() if case.is_plain]


def known_refusal(case):
    return next((entry for entry in KNOWN if any(fnmatchcase(case.name, name) for name in entry["cases"])), None)


def surprises(chosen, device):
    found = []
    for case in chosen:
        outcome, known = run(case, device), known_refusal(case)
        expected = (
            outcome.verdict == "refused" and known["says"] in outcome.message if known else outcome.verdict == "passed"
        )
        if not expected:
            found.append(f"{case.name} {outcome.verdict}: {outcome.message}")
    return "\n".join(found)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_through_the_evaluator(shard):
    assert not surprises(plain()[shard::SHARDS], None)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_through_its_kernel(shard):
    assert not surprises(plain()[shard::SHARDS], default_device())


def test_other_inputs_and_outputs_are_refused():
    """Strings, sequences, float8 and types of under 8 bits. An optional tensor input is taken as a tensor."""
    outcomes = {
        case.name: run(case, None) for case in cases() if not case.is_plain and not case.name.startswith("optional_")
    }
    assert outcomes
    assert not {name: outcome for name, outcome in outcomes.items() if outcome.verdict != "refused"}


def test_known_failures_are_real_and_few():
    for pattern in (name for entry in KNOWN for name in entry["cases"]):
        assert any(fnmatchcase(case.name, pattern) for case in plain()), pattern
    assert len(plain()) > 1400
    assert sum(known_refusal(case) is None for case in plain()) >= 0.85 * len(plain())
