import errno
import json
import os
import re
import weakref
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detr
from detr.cli import main
from detr.inference.predictor import Predictor
from detr.media.drawing import colour_of
from detr.media.video import Video, writing_video
from tests.inference.blocks import BlockFinder, picture
from tests.inference.messages import lines_naming, naming

IMAGE = picture((160, 128), ("red", 20, 40, 100, 80))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`detr predict` in an empty folder, with a model that finds blocks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("detr.api.inference.load", lambda *_, **__: Predictor(BlockFinder()))
    return lambda *arguments: main(["predict", "blocks", *arguments])


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        IMAGE.save(name)


def film(path, frames):
    with writing_video(Path(path), 12.5) as add:
        for frame in range(frames):
            add(picture((160, 128), ("red", 16 * (frame % 5), 32, 16 * (frame % 5) + 48, 96)))


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def rows(path="found.json"):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def test_a_folder_is_mirrored_in_drawn_pictures(run):
    write("in/猫.JPG", "in/deep/b.png", "in/c.tiff", "in/._c.jpg", "in/.thumbs/d.jpg")
    Path("in/notes.txt").touch()
    assert run("in") == 0
    assert set(contents("predictions")) == {"猫.JPG", "deep/b.png", "c.jpg"}
    with Image.open("predictions/deep/b.png") as drawn:
        assert drawn.tobytes() == Predictor(BlockFinder()).predict(IMAGE).draw().tobytes() != IMAGE.tobytes()


def test_json_alone_draws_nothing(run):
    write("a[1].png", "in/x/b.png", "in/y/b.png")
    assert run("a[1].png", "in/**/*.png", "in/x/b.png", "--json", "found.json") == 0
    assert [Path(row.pop("file")).as_posix() for row in rows()] == ["a[1].png", "in/x/b.png", "in/y/b.png"]
    expected = {"category_id": 10, "name": "red", "score": pytest.approx(0.9), "bbox": [20, 40, 80, 40]}
    assert rows()[0] == {"file": "a[1].png", **expected}
    assert not Path("predictions").exists()


def test_finding_nothing_gives_an_empty_list(run, capsys):
    write("a.png")
    assert run("a.png", "--json", "found.json", "--classes", "blue", "--nms", "0.5", "--tile", "64") == 0
    assert rows() == []
    assert lines_naming(capsys.readouterr().out, 1, "--threshold")


def test_outputs_of_one_name_are_all_kept(run):
    write("x/a.jpg", "y/a.jpg", "y/a.bmp", "z/A.jpg")
    assert run("x", "y", "z", "--output", "out") == 0
    assert set(contents("out")) == {"a.jpg", "a-2.jpg", "a-3.jpg", "A-4.jpg"}


def test_only_an_earlier_runs_drawings_are_replaced(run):
    write("in/a.jpg", "in/a-2.jpg", "in/b.png", "other/b.png")
    film("in/v.mp4", 2)
    before = contents("in")
    for _ in range(2):
        assert run("in", "--output", "in") == 0
        after = contents("in")
        assert before.items() < after.items()
        assert len(after) == 2 * len(before)
    assert run("other", "--output", "in") == 0
    assert before.items() < contents("in").items()


def test_an_unreadable_file_is_named_and_the_rest_go_on(run, capsys):
    write("in/a.png", "in/b.jpg", "in/z.png")
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:700])
    Path("in/c.mp4").write_bytes(b"no video")
    assert run("in", "--output", "out", "--json", "found.json", "--batch-size", "2") == 2
    assert [Path(row["file"]).name for row in rows()] == sorted(contents("out")) == ["a.png", "z.png"]
    printed = capsys.readouterr()
    assert "b.jpg" in printed.out and "c.mp4" in printed.out and lines_naming(printed.err, 2, 4)


def test_a_video_is_drawn_frame_by_frame(run):
    film("片 1.mp4", 5)
    assert run("片 1.mp4", "--output", "out", "--json", "found.json", "--batch-size", "2") == 0
    assert [(row["frame"], row["name"]) for row in rows()] == [(frame, "red") for frame in range(5)]
    assert [row["bbox"][0] for row in rows()] == pytest.approx([0, 16, 32, 48, 64], abs=1)
    with closing(Video(Path("out/片 1.mp4"))) as video:
        frames = [frame for _, _, frame in video]
        assert (len(frames), video.rate, frames[0].size) == (5, 12.5, (160, 128))
    assert np.argmax(frames[0].getpixel((24, 64))) == 0  # still red
    assert frames[0].getpixel((1, 25)) == pytest.approx(0.9 * np.array(colour_of(10)), abs=25)  # the caption


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.jpg"], naming("absent.jpg")),
        (["*.jpg"], naming("*.jpg", but=[".mp4"])),
        ([""], naming("''")),
        (["empty"], naming("empty", ".jpg", ".mp4")),
        (["a.png", "--json", "a.png"], naming("a.png")),
        (["a.png", "--json", "empty"], naming("empty")),
        (["a.png", "--json", "same", "--output", "same"], naming("--json", "--output", "same")),
        (["a.png", "--output", "a.png"], naming("a.png", os.strerror(errno.EEXIST))),
        (["a.png", "--threshold", "30"], naming(30, 0, 1)),
        (["a.png", "--classes", "cow"], naming("cow", "red", "lime", "blue")),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, capsys, arguments, message):
    write("a.png")
    Path("empty").mkdir()
    before = contents(".")
    assert run(*arguments) == 2
    assert re.search(message, capsys.readouterr().err)
    assert contents(".") == before


def test_only_a_few_pictures_are_ever_in_memory(tmp_path):
    write(*(tmp_path / "in" / f"{n}.jpg" for n in range(30)))
    film(tmp_path / "in" / "v.mp4", 30)
    seen, most = [], []

    class Watching(Predictor):
        def stream(self, pictures, **options):
            def watched():
                for one in pictures:
                    seen.append(weakref.ref(one.picture))
                    most.append(sum(earlier() is not None for earlier in seen))
                    yield one

            return super().stream(watched(), **options)

    files = {"output": tmp_path / "out", "json": tmp_path / "found.json"}
    tally = detr.predict(Watching(BlockFinder()), tmp_path / "in", **files, batch_size=2)
    assert (tally.images, tally.frames, tally.found["red"]) == (30, 30, 60)
    assert max(most) <= 4


def test_a_video_that_could_not_be_written_whole_is_not_kept(run, capsys):
    resource = pytest.importorskip("resource")
    film("v.mp4", 20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))  # like a disk that fills up
    try:
        status = run("v.mp4")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, contents("predictions")) == (1, {})
    assert lines_naming(capsys.readouterr().err, "predictions", "disk")
