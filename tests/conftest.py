import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--device", choices=["emulator", "gpu"], default="emulator", help="where the kernels run")


def pytest_configure(config):
    os.environ["BLOCKFUSE_TEST_DEVICE"] = config.getoption("--device")


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulator") and item.config.getoption("--device") != "emulator":
        pytest.skip("needs the emulator")
