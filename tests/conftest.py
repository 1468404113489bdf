import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--device", choices=["emulator", "gpu"], default="emulator", help="where the kernels run")


def pytest_configure(config):
    os.environ["BLOCKFUSE_TEST_DEVICE"] = config.getoption("--device")
    os.environ["BLOCKFUSE_DB"] = os.devnull  # the user's own kernel DB must not change a plan


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulator") and item.config.getoption("--device") != "emulator":
        pytest.skip("needs the emulator")
