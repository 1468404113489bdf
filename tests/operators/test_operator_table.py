import subprocess

from support import ROOT, executable


def test_the_docs_hold_the_compilers_table():
    table = subprocess.run(
        [executable().parent / "tests" / "operator_table"], capture_output=True, text=True, check=True
    )
    assert "| Conv | all |" in table.stdout
    assert (ROOT / "docs" / "operators.md").read_text().split("-->\n")[-1] == table.stdout, "run scripts/operator-table"
