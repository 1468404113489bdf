"""What `compile` leaves behind."""

import os
import shutil

from models import small_transformer
from support import check, cli, compare_all, compile_model, default_device, reference, run_model, save


def test_the_same_model_gives_the_same_bytes(tmp_path):
    """From another folder, with or without the cache, and whatever fresh heap memory holds."""
    model, _ = small_transformer.build(layers=1)
    made = []
    for index, flags in enumerate([["--no-cache"], [], []]):
        folder = tmp_path / f"folder{index}"
        folder.mkdir()
        words = ["compile", save(model, folder), "-o", folder / f"{index}.bfm", "--precision", "fp16", *flags]
        done = cli(*words, env={**os.environ, "MALLOC_PERTURB_": str(17 + 50 * index)})
        assert done.returncode == 0, done.stderr
        made.append((folder / f"{index}.bfm").read_bytes())
    assert made[0] == made[1] == made[2]


def test_an_artifact_runs_without_its_model(tmp_path):
    model, inputs = small_transformer.build(layers=1)
    (tmp_path / "source").mkdir()
    compile_model(save(model, tmp_path / "source"), tmp_path / "m.bfm")
    shutil.rmtree(tmp_path / "source")
    compare_all(run_model(tmp_path / "m.bfm", inputs, device=default_device()).outputs, reference(model, inputs), 1e-4)


def test_emit_keeps_the_source_and_the_machine_code(tmp_path):
    check(*small_transformer.build(layers=1), precision="fp16", emit=tmp_path)
    assert "__global__" in (tmp_path / "model.cu").read_text()
    assert "mma.sync" in (tmp_path / "model.ptx").read_text()
    assert (tmp_path / "model.cubin").read_bytes().startswith(b"\x7fELF")


def test_the_report_has_every_documented_field():
    result = check(*small_transformer.build(layers=1), precision="fp16", target="h100")
    report = result.compiled
    for field in ("nodes", "veus", "rtasks", "waits", "stages", "registers", "shared_bytes", "arena_bytes"):
        assert report[field] > 0, field
    assert report["predicted_us"] > 0
    assert (report["launches"], report["spill_bytes"], report["resource_capacity"]) == (1, 0, 4 * 132)
    assert report["kernels"]
    for kernel in report["kernels"]:
        assert {"nodes", "rkernel", "blocks", "choice"} <= kernel.keys()
