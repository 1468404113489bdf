"""version_1.bfm is a model as the first release compiled it, at level 2 on 4 vEUs. It is never made again."""

from pathlib import Path

import numpy as np
import pytest

from support import compare, run_model


@pytest.mark.parametrize("sms", [None, 1])
def test_a_file_of_version_1_still_runs(sms):
    x = np.random.default_rng(0).standard_normal((3, 64)).astype(np.float32)
    weights = np.cos(np.arange(64 * 32)).reshape(64, 32)
    hidden = np.exp(x @ weights)
    (got,) = run_model(Path(__file__).with_name("version_1.bfm"), {"x": x}, check=True, sms=sms).outputs
    compare(got, (hidden / hidden.sum(axis=0)).astype(np.float32), 1e-4)
