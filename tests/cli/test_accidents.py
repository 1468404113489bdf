"""A slip of the hand, a full disk or a missing library harms no file."""

import os
import resource
import shutil

import numpy as np
import onnx
import pytest

from support import Builder, cli, compile_model, flags, save, save_inputs


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def harmless_failure(folder, *words, code=2, **process):
    before = contents(folder)
    done = cli(*words, cwd=folder, **process)
    assert done.returncode == code, done.stderr
    assert contents(folder) == before
    return done.stderr


def room_for(size):
    """A write past `size` then fails half way, as on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("output", ["model", "./model", "link.bfm", "hard.bfm", "weights.data", "other.onnx"])
def test_compile_does_not_write_over_a_model(tmp_path, small, output):
    onnx.save(onnx.load(small.onnx), tmp_path / "model", save_as_external_data=True, location="weights.data")
    shutil.copy(small.onnx, tmp_path / "other.onnx")
    (tmp_path / "link.bfm").symlink_to("model")
    os.link(tmp_path / "model", tmp_path / "hard.bfm")
    assert "overwrite" in harmless_failure(tmp_path, "compile", "model", "-o", output, "--dim", "batch=2")


@pytest.mark.parametrize(("output", "mention"), [(".", "Is a directory"), ("absent/m.bfm", "No such file")])
def test_compile_says_why_it_cannot_write(tmp_path, small, output, mention):
    assert mention in harmless_failure(tmp_path, "compile", small.onnx, "-o", output, "--dim", "batch=2")


def test_compile_on_a_full_disk_keeps_the_old_file(tmp_path, small):
    (tmp_path / "m.bfm").write_text("old")
    words = ["compile", small.onnx, "-o", "m.bfm", "--dim", "batch=2", "--target", "h100"]
    assert "m.bfm: cannot write" in harmless_failure(tmp_path, *words, preexec_fn=room_for(9000))


@pytest.mark.parametrize("folder", ["old", "new"])
def test_run_on_a_full_disk_writes_none_of_its_outputs(tmp_path, folder):
    g = Builder()
    compile_model(save(g.model(g.input([4]), g.input([4000])), tmp_path), tmp_path / "m.bfm")
    (tmp_path / "old").mkdir()
    np.save(tmp_path / "old" / "output_0.npy", np.ones(4))
    words = ["run", "m.bfm", "-o", folder, *flags(input=save_inputs(g.inputs, tmp_path))]
    assert "output_1.npy: cannot write" in harmless_failure(tmp_path, *words, preexec_fn=room_for(9000))


def test_run_does_not_take_a_file_for_its_folder(tmp_path, small):
    files = save_inputs(small.inputs, tmp_path)
    assert "Not a directory" in harmless_failure(tmp_path, "run", small.bfm, "-o", files["x"], *flags(input=files))


def test_a_full_stdout_is_an_error(tmp_path, small):
    to_full_disk = ["sh", "-c", '"$@" >/dev/full', "sh"]
    assert "stdout" in harmless_failure(tmp_path, "inspect", small.bfm, "--json", under=to_full_disk)


def test_only_compile_needs_nvrtc(tmp_path, small):
    without = {**os.environ, "BLOCKFUSE_NVRTC": str(tmp_path / "libnvrtc.so")}
    words = ["compile", small.onnx, "-o", "m.bfm", "--dim", "batch=2"]
    assert "cannot load NVRTC" in harmless_failure(tmp_path, *words, code=3, env=without)
    words = ["run", small.bfm, "-o", tmp_path, *flags(input=save_inputs(small.inputs, tmp_path))]
    assert cli(*words, env=without).returncode == 0
