"""Steps for gpu-check's runner that go wrong in each way that a real one can."""

import json
import os
import signal
import subprocess
from pathlib import Path

from gpu_check.runner import Skip


def hang():
    child = subprocess.Popen(["sleep", "600"])
    yield {"child": child.pid}
    child.wait()


def crash():
    yield {"before": "the crash"}
    os.kill(os.getpid(), signal.SIGKILL)


def fail():
    raise RuntimeError("the reason")


def skip():
    raise Skip("not on this machine")


def peek(path):
    yield {"saved so far": list(json.loads(Path(path).read_text())["steps"])}
