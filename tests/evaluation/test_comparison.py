import json

import numpy as np
import pytest

import detr
from detr.cli import main
from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.data.synthetic import write_shapes
from detr.evaluation.analysis import analyse
from detr.evaluation.comparison import Comparison
from detr.evaluation.results import write_results
from tests.data.naming import Not, names, refused
from tests.evaluation.cases import make_split, make_table, perfect_table


def trial(seed, gain, images=40):
    """Two detectors that share most of their luck on each image. The second finds a share `gain` more."""
    random = np.random.default_rng(seed)
    rows = [(image, 0, 50 * place, 0, 40, 40) for image in range(images) for place in range(4)]
    hardness = random.uniform(size=images).repeat(4)
    tables = []
    for skill in (0.6, 0.6 + gain):
        found = hardness + random.normal(0, 0.08, len(rows)) < skill
        tables.append(
            make_table([(*row, random.uniform()) for row, hit in zip(rows, found, strict=True) if hit])
        )
    split = make_split(rows)
    return Comparison({name: analyse(split, table) for name, table in zip("AB", tables, strict=True)})


def test_pairing_tells_apart_what_the_two_intervals_alone_cannot():
    comparison = trial(0, gain=0.1)
    first, second = comparison.evaluations.values()
    (difference,) = comparison["differences"]
    assert second.interval[0] < first.interval[1] and difference["interval"][0] > 0
    assert difference["AP"] == second["AP"] - first["AP"]
    gain = f"{100 * difference['AP']:.1f}"
    assert names(repr(comparison), "A", "B", "better", f"+{gain}")
    assert names(repr(Comparison({"B": second, "A": first})), "A", "B", "worse", f"-{gain}")


def test_equal_models_are_seldom_told_apart():
    intervals = np.array([trial(seed, gain=0)["differences"][0]["interval"] for seed in range(30)])
    assert ((intervals[:, 0] > 0) | (intervals[:, 1] < 0)).sum() <= 3
    assert np.ptp(intervals, axis=1).mean() / 2 == pytest.approx(1.96 * intervals.mean(1).std(), rel=0.25)


def test_too_few_images_give_no_verdict():
    comparison = trial(0, gain=0.3, images=4)
    assert comparison["differences"][0]["interval"] is None
    assert names(repr(comparison), "A", "B", Not(("AP", "better", "worse")))


def test_results_files_side_by_side(tmp_path, capsys):
    data = write_shapes(tmp_path / "shapes", train=1, val=12, size=(64, 64))
    split = open_dataset(DataConfig(root=str(data))).split("val")
    files = [tmp_path / name / "found.json" for name in ("half", "all")]
    for file, table in zip(files, (perfect_table(split)[::2], perfect_table(split)), strict=True):
        write_results(file, split, table)
    command = [
        "eval",
        "--results",
        files[0],
        "--results",
        files[1],
        "--data",
        data,
        "--output",
        tmp_path / "out",
    ]
    for _ in range(2):  # its outputs are known as its own
        assert main([*map(str, command), "data.format=coco"]) == 0
    printed = capsys.readouterr().out.splitlines()
    figures = json.loads((tmp_path / "out" / "comparison.json").read_bytes())
    assert figures["models"]["all/found.json"] == json.loads(
        (tmp_path / "out/model-2/metrics.json").read_bytes()
    )
    assert figures["differences"][0]["AP"] == pytest.approx(1 - figures["models"]["half/found.json"]["AP"])
    gain = f"{100 * figures['differences'][0]['AP']:+.1f}"
    assert any(names(line, "all/found.json", "half/found.json", gain) for line in printed)
    assert (tmp_path / "out" / "model-1" / "report.html").exists()
    with refused("--save-results"):
        detr.evaluate(results=files, data=data, save_results=tmp_path / "x.json")
