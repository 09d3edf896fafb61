import subprocess
import sys

import pytest

from detr.cli import main


def test_help_and_early_errors_do_not_import_torch(tmp_path):
    code = """
import sys, contextlib, detr.cli
with contextlib.suppress(SystemExit):
    detr.cli.main(["--help"])
assert detr.cli.main(["train", "relation_detr"]) == 2
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("words", "remedies"),
    [
        (["relation_detr"], ["detr data download coco", "data.root", "detr demo"]),
        (["relation_detr", "train.epoch=1"], ["train.epochs?"]),
        (["relation_detr", "--processes", "2", "train.lr=fast"], ["train.lr", "above 0"]),
        (["relation_detr_smal"], ["relation_detr_small?"]),
        (["data.root=x"], ["detr train auto"]),
        (["relation_detr", "--processes", "0"], ["--processes"]),
    ],
)
def test_a_mistake_exits_2_with_its_remedy(tmp_path, words, remedies):
    # In a real process, since only the interpreter prints a traceback.
    command = [sys.executable, "-m", "detr", "train", *words]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert run.returncode == 2, run.stderr
    assert all(remedy in run.stderr for remedy in remedies)
    assert "Traceback" not in run.stdout + run.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a long name as another error")
def test_a_file_that_the_system_refuses_is_named_without_a_traceback(few_shapes, tmp_path, capsys):
    assert main(["data", "check", str(few_shapes), "--json", str(tmp_path / ("n" * 300))]) == 2
    assert "n" * 300 in capsys.readouterr().err


def test_the_keys_are_listed_with_their_values(capsys):
    assert main(["train", "relation_detr_small", "--keys", "train.seed=7"]) == 0
    assert {"train.seed=7", "model.width=128"} <= set(capsys.readouterr().out.splitlines())


@pytest.mark.slow
def test_the_demo_learns(tmp_path):
    from tests.training.runs import entries

    assert main(["demo", "--output", str(tmp_path)]) == 0
    assert max(entry["AP50"] for entry in entries(tmp_path, "AP")) >= 0.7
    assert len(list((tmp_path / "pictures").glob("*.png"))) == 8
