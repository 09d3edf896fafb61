"""A run knows its own data, and its own folder: `detr eval RUN`, `detr resume RUN` and config.yaml."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import detr
from detr.cli import main
from detr.config import read_config
from detr.config.loading import save_config
from detr.data.synthetic import write_shapes
from detr.training import session
from detr.weights.sources import load_model
from tests.training.runs import assert_same_end, checkpoints, config_for, train

LABELS = "data/annotations/instances_train.json"
SETTINGS = {"data.hold_out": 0.25}
HALF = SETTINGS | {"train.max_steps": 3}
GO_ON = "train.max_steps=null"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A project with one file of labels, named by a relative path; a whole run, and one that stopped halfway."""
    project = tmp_path_factory.mktemp("made")
    write_shapes(project / "data", train=12, val=2, size=(64, 64), boxes=(2, 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        train(LABELS, "runs/whole", SETTINGS)
        train(LABELS, "runs/relation_detr", HALF)
    return project


@pytest.fixture
def project(made, tmp_path, monkeypatch):
    """A copy of the project, in which the test starts. Its runs must read its own data."""
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "project"))
    return Path.cwd()


def said(capsys):
    return " ".join("".join(capsys.readouterr()).split())


@pytest.mark.parametrize("model", ["", "best.safetensors", "checkpoints/step-00000010.safetensors"])
def test_eval_scores_the_runs_own_validation_images_from_anywhere(made, tmp_path, monkeypatch, capsys, model):
    monkeypatch.chdir(tmp_path)
    write_shapes(tmp_path / "data", train=1, val=1)  # another dataset, at the same relative path
    assert detr.evaluate(made / "runs" / "whole" / model)["images"] == 3
    assert "trained on" not in said(capsys)


@pytest.mark.parametrize(
    "settings",
    [
        {"data.val_annotations": "data/annotations/instances_val.json"},
        {"data.root": "data", "data.val_split": "train", "data.hold_out": 0.5},
        {"data.root": "data", "data.skip_unreadable": True, "data.classes": ["circle", "square"]},
    ],
)
@pytest.mark.skipif(sys.platform == "win32", reason="splits the command as a POSIX shell does")
def test_the_printed_command_gives_the_runs_own_figures(project, capsys, monkeypatch, settings):
    if "data.skip_unreadable" in settings:
        next(Path("data", "val").iterdir()).write_bytes(b"")
    result = train(LABELS, "new run", {"train.max_steps": 1} | settings)
    printed = capsys.readouterr().out
    command = next(line for line in printed.splitlines() if line.startswith("  detr eval"))
    assert main(shlex.split(command)[1:]) == 0
    figures = json.loads(Path("new run", "report", "metrics.json").read_bytes())
    assert f"{figures['images']} validation images" in printed
    assert {key: figures[key] for key in result.metrics} == pytest.approx(result.metrics)
    monkeypatch.chdir(project.parent)
    assert detr.evaluate(project / "new run").to_dict() == figures


def test_a_run_is_scored_on_its_training_images_only_on_request_and_with_a_warning(project, capsys):
    assert main(["data", "convert", LABELS, "-o", "copy"]) == 0
    figures = detr.evaluate("runs/whole/best.safetensors", LABELS, save_results="found.json")
    assert list(figures.split.ids) == list(detr.evaluate("runs/whole").split.ids) and figures["images"] == 3
    assert len({row["image_id"] for row in json.loads(Path("found.json").read_bytes())}) == 12
    capsys.readouterr()
    for model, data, images in [(detr.load("runs/whole"), "copy", 12), ("runs/whole", None, 9)]:
        assert detr.evaluate(model, data, split="train")["images"] == images
        assert re.search(rf"Warning: .* 9 .* {images} ", said(capsys))
    detr.evaluate("runs/whole", "data")  # whose validation images have the names of some training images
    assert "trained on" not in said(capsys)


def test_weights_away_from_their_run_need_a_dataset(project, capsys):
    assert main(["eval", str(shutil.copy("runs/whole/best.safetensors", "data"))]) == 2
    assert "--data" in said(capsys)


def test_a_dataset_that_has_moved_is_named_by_its_key(project):
    Path("data").rename("elsewhere")
    moved = f"data.root={LABELS.replace('data', 'elsewhere')}"
    assert detr.evaluate("runs/whole", overrides=[moved])["images"] == 3
    assert main(["resume", "runs/relation_detr", GO_ON, "--set", moved]) == 0
    assert_same_end(Path("runs/relation_detr"), Path("runs/whole"))


@pytest.mark.parametrize(
    "words",
    [
        "resume {run}",
        "resume {run}/last.safetensors",
        "train {run}",
        "train {run}/config.yaml train.resume=true",
    ],
)
def test_a_resume_from_its_folder_is_exact_from_anywhere(project, monkeypatch, capsys, words):
    monkeypatch.chdir(project.parent)
    assert main([*words.format(run="project/runs/relation_detr").split(), GO_ON]) == 0
    assert_same_end(project / "runs/relation_detr", project / "runs/whole")
    assert " exact" not in said(capsys) and list(Path().iterdir()) == [Path("project")]


def test_a_run_goes_on_in_another_folder_from_its_newest_or_a_named_checkpoint(project, capsys):
    assert main(["resume", "runs/relation_detr", GO_ON, "train.output_dir=new"]) == 0
    assert "step-00000003" in said(capsys)
    older = checkpoints(Path("new"))[0]
    assert main(["resume", str(older)]) == 2 and "train.output_dir" in said(capsys)
    assert main(["resume", str(older), "train.output_dir=newer"]) == 0
    assert str(older) in said(capsys)
    for folder in ("new", "newer"):
        assert_same_end(Path(folder), Path("runs/whole"))


def test_a_config_in_a_folder_with_the_runs_name_resumes_the_run(project):
    Path("configs/relation_detr").mkdir(parents=True)
    own = shutil.copy("runs/relation_detr/config.yaml", "configs/relation_detr")
    assert main(["train", str(own), "train.resume=true", GO_ON]) == 0
    assert_same_end(Path("runs/relation_detr"), Path("runs/whole"))


def test_a_run_resumes_with_a_note_in_its_config_a_strange_log_and_a_broken_record(project, capsys):
    run = Path("runs/relation_detr")
    (run / "config.yaml").write_bytes(b"# my first try\n" + (run / "config.yaml").read_bytes())
    (run / "train.log").write_bytes(b"Only a warning\n")
    (run / "run.json").write_bytes((run / "run.json").read_bytes()[:30])
    assert main(["eval", str(run)]) == main(["resume", str(run), GO_ON]) == 0
    assert re.search(r"Warning: .*run\.json", said(capsys))
    assert_same_end(run, Path("runs/whole"))


def test_a_runs_keys_give_its_validation_images_to_any_weights(project):
    weights = shutil.copy("runs/whole/best.safetensors", "copied.safetensors")
    assert detr.evaluate(weights, "data", overrides=SETTINGS | {"data.val_split": "train"})["images"] == 3


def test_a_run_that_is_cut_short_says_how_to_go_on(project, capsys):
    assert main(["resume", "runs/relation_detr"]) == 0
    assert f"detr resume {Path('runs/relation_detr')} {GO_ON}" in said(capsys)


def test_the_first_command_still_resumes_after_detr_resume(few_shapes, tmp_path, capsys):
    source = train(few_shapes, tmp_path / "source", {"train.max_steps": 1}).last
    first = {"data.root": few_shapes, "data.workers": 0, "train.init_from": source, "train.trackers": []}
    first |= {"train.output_dir": tmp_path / "run", "train.resume": True}
    detr.train("finetune", first | {"train.max_steps": 1})
    assert main(["resume", str(tmp_path / "run"), "train.max_steps=2"]) == 0
    assert detr.train("finetune", first | {"train.max_steps": 3}).steps == 3
    assert " exact" not in said(capsys)


def test_resume_imports_only_the_code_that_the_user_names(project, capsys):
    Path("marking.py").write_text(
        "open('ran', 'w').close()\nkeep = lambda sample, rng: sample", encoding="utf-8"
    )
    config = read_config("runs/relation_detr/config.yaml")
    config.data.transforms = ["marking:keep"]
    save_config(config, Path("runs/relation_detr/config.yaml"))
    assert main(["eval", "runs/relation_detr"]) == 0 and main(["resume", "runs/relation_detr"]) == 2
    assert "data.transforms=[marking:keep]" in said(capsys) and not Path("ran").exists()
    assert main(["resume", "runs/relation_detr", GO_ON, "data.transforms=[marking:keep]"]) == 0
    assert Path("ran").exists()


def test_what_is_no_run_cannot_be_resumed(project, capsys):
    assert main(["resume", "data"]) == 2 and "config.yaml" in said(capsys)


@pytest.mark.parametrize("mode", ["weights", "architecture"])  # as it is written now, and was at first
def test_a_fine_tunes_config_repeats_it(few_shapes, tmp_path, mode):
    source = train(few_shapes, tmp_path / "source", {"train.max_steps": 1}).last
    defaults = {"model.encoder_layers": 6, "model.queries": 900, "data.image_size": 800, "data.max_size": 96}
    usual = {"data.root": few_shapes, "data.workers": 0, "train.init_from": source, "train.max_steps": 1}
    first = detr.train("finetune", usual | defaults | {"train.output_dir": tmp_path / "first"})
    again = detr.train(
        first.folder / "config.yaml", {"train.output_dir": tmp_path / "again", "train.init_mode": mode}
    )
    assert_same_end(again.folder, first.folder)
    model = load_model(again.last)
    assert (model.config.encoder_layers, model.config.queries, model.preprocessing.short_side) == (
        6,
        900,
        800,
    )


def test_a_resume_goes_on_without_a_deleted_image_and_says_that_it_is_not_exact(project, capsys):
    for number, step in [(1, 4), (2, 6)]:
        next(Path("data", "train").glob(f"*0{number}.jpg")).unlink()
        if number == 1:
            assert main(["resume", "runs/relation_detr"]) == 2 and "data.skip_unreadable=true" in said(capsys)
        assert (
            main(["resume", "runs/relation_detr", "data.skip_unreadable=true", f"train.max_steps={step}"])
            == 0
        )
        assert " exact" in said(capsys) and checkpoints(Path("runs/relation_detr"))[-1].stem.endswith(
            f"0{step}"
        )
    assert main(["resume", "runs/relation_detr", GO_ON]) == 0 and " exact" not in said(capsys)


def test_skipping_images_does_not_let_other_labels_in(project, capsys):
    labels = json.loads(Path(LABELS).read_bytes())
    labels["annotations"][0]["bbox"][2] -= 1
    Path(LABELS).write_text(json.dumps(labels), encoding="utf-8")
    assert main(["resume", "runs/relation_detr", "data.skip_unreadable=true"]) == 2
    assert "train.init_from" in said(capsys)


@pytest.mark.parametrize("preset", ["basic", "crops", "mosaic"])
def test_an_image_of_another_size_in_mid_run_is_not_used_with_its_old_boxes(project, monkeypatch, preset):
    def replace_images(*arguments):
        describe(*arguments)
        for file in Path("data", "train").iterdir():
            Image.new("RGB", (96, 64)).save(file)

    describe = session._describe
    monkeypatch.setattr(session, "_describe", replace_images)
    with pytest.raises(detr.InputError, match=r"96x64.*64x64"):
        train(LABELS, "new", {"data.preset": preset})


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {"config.yaml": "model: mine\n"},
        {"config.yaml": "model: mine\n", "train.log": "my notes\n"},
        {"config.yaml": None, "train.log": ""},  # a config of ours that the user keeps here
        {"train.log": "my notes\n"},
        {"metrics.jsonl": '{"accuracy": 1}\n'},
        {"curves.png": "my plot"},
        {"run.json": "{}"},
    ],
    ids=str,
)
def test_training_replaces_no_one_elses_file(few_shapes, tmp_path, files, resume):
    for name, text in files.items():
        save_config(config_for(few_shapes, tmp_path), tmp_path / name)
        if text is not None:
            (tmp_path / name).write_text(text, encoding="utf-8")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(detr.InputError, match=r"train\.output_dir"):
        train(few_shapes, tmp_path, {"train.resume": resume})
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl"])
def test_nor_one_that_was_put_where_a_run_has_been(project, name):
    (file := Path("runs/relation_detr", name)).write_text("mine: 1\n", encoding="utf-8")
    with pytest.raises(detr.InputError, match=name):
        train(LABELS, file.parent, SETTINGS | {"train.resume": True})
    assert file.read_text(encoding="utf-8") == "mine: 1\n"


@pytest.mark.parametrize("resume", [False, True])
def test_a_slow_start_leaves_alone_a_run_that_finished_meanwhile(
    made, few_shapes, tmp_path, monkeypatch, resume
):
    def slowly(*arguments):
        plan = make_plan(*arguments)
        shutil.copytree(made / "runs" / "whole", tmp_path / "run")
        return plan

    make_plan = session.make_plan
    monkeypatch.setattr(session, "make_plan", slowly)
    with pytest.raises(detr.InputError, match=r"train\.output_dir"):
        train(few_shapes, tmp_path / "run", {"train.resume": resume})
    for file in filter(Path.is_file, (made / "runs" / "whole").iterdir()):
        assert (tmp_path / "run" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("damage", ["zeroed", "its moments zeroed", "cut short"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(project, capsys, damage):
    run = Path("runs/relation_detr")
    assert main(["resume", str(run), "train.max_steps=9", "train.keep_checkpoints=2"]) == 0
    newest, content = checkpoints(run)[-1], checkpoints(run)[-1].read_bytes()
    kept = len(content) - 1000 if damage == "its moments zeroed" else len(content) // 2
    newest.write_bytes(content[:kept].ljust(0 if damage == "cut short" else len(content), b"\0"))
    assert main(["resume", str(run), GO_ON, "train.keep_checkpoints=1", "train.checkpoint_every=1"]) == 0
    assert re.search(f"Warning: .*{newest.name}.*step-00000005", said(capsys))
    assert_same_end(run, Path("runs/whole"))
    assert newest.with_suffix(".damaged").exists()


def test_with_no_sound_checkpoint_nothing_is_changed(project, capsys):
    (only,) = checkpoints(Path("runs/relation_detr"))
    only.write_bytes(content := only.read_bytes()[:-1000] + bytes(1000))
    assert main(["resume", "runs/relation_detr", GO_ON]) == 2
    assert only.name in said(capsys) and only.read_bytes() == content
