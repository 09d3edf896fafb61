import csv
import json
import signal
import sys
import threading
from collections import Counter
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detr
from detr.cli import main
from detr.inference.predictor import Predictor
from detr.media.video import Video, writing_video
from detr.tracking.places import Position, places_of
from tests.inference.blocks import BlockFinder, picture
from tests.inference.messages import naming
from tests.tracking.scenes import Scene

SIZE = (256, 128)


@pytest.fixture(autouse=True)
def blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("detr.api.inference.load", lambda *_, **__: Predictor(BlockFinder()))


def film(*paths, name="v.mp4"):
    """Each path is a colour and its block's centre in every frame, or None."""
    with writing_video(Path(name), 25) as add:
        for frame in range(max(len(centres) for _, centres in paths)):
            seen = [(colour, centres[frame]) for colour, centres in paths if frame < len(centres)]
            add(
                picture(
                    SIZE,
                    *((colour, at[0] - 12, at[1] - 12, at[0] + 12, at[1] + 12) for colour, at in seen if at),
                )
            )
    return name


def along(xs, y):
    return [None if x is None else (x, y) for x in xs]


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def rows():
    return json.loads(Path("found.json").read_bytes())


def pictures(path):
    with closing(Video(Path(path))) as video:
        return [np.asarray(each) for _, _, each in video]


def test_objects_crossings_and_visits_are_counted_by_class():
    there, back = range(20, 236, 8), range(236, 20, -8)
    film(("red", along(there, 20)), ("lime", along([*there, *back], 60)), ("red", along(back, 104)))
    places = "--line", "128,0,128,84", "--line", "0,2,256,2", "--zone", "100,40,160,128"
    assert main(["track", "blocks", "v.mp4", *places, "--counts", "n.csv", "--json", "found.json"]) == 0
    assert table("n.csv") == [
        ["file", "red", "lime", "blue", "total"],
        ["v.mp4", "2", "1", "0", "3"],
        ["line 1 leftward", "0", "1", "0", "1"],  # the second red block passes below its end
        ["line 1 rightward", "1", "1", "0", "2"],
        ["line 2 upward", "0", "0", "0", "0"],
        ["line 2 downward", "0", "0", "0", "0"],
        ["zone 1", "1", "2", "0", "3"],
    ]
    tracked = rows()
    assert sorted(Counter(row.pop("track") for row in tracked).values()) == [27, 27, 54]
    assert main(["predict", "blocks", "v.mp4", "--json", "found.json"]) == 0
    assert tracked == rows() and not Path("predictions").exists()


def test_an_object_keeps_its_number_while_hidden_and_a_flash_gets_none():
    hidden = along([None if 80 < x < 150 else x for x in range(20, 236, 4)], 30)
    flash = along([None] * 5 + [200, 200], 100)
    seen = []
    counts = detr.track("blocks", film(("red", hidden), ("lime", flash)), on_frame=seen.append)
    assert counts == {"objects": {"red": 1}}
    assert [each.tracks.tolist() for each in seen] == [[1] * bool(at) for at in hidden]
    assert len(pictures("predictions/v.mp4")) == len(hidden)


def test_one_that_comes_in_where_another_has_left_is_another():
    path = along([*range(150, 270, 6), *[None] * 6, *range(262, 150, -6)], 60)
    assert detr.track("blocks", film(("red", path)))["objects"] == {"red": 2}


def test_a_centre_that_trembles_on_a_line_crosses_it_once():
    path = along([*range(80, 128, 6), *[126, 130] * 10, *range(134, 180, 6)], 60)
    counts = detr.track("blocks", film(("red", path)), lines=[[(128, 128), (128, 0)]])
    assert (counts["line 1 rightward"], counts["line 1 leftward"]) == ({"red": 1}, {})


@pytest.mark.parametrize(
    ("own", "given", "count"), [(0.25, None, 1), (0.5, None, 0), (0.5, {"blue": 0.2}, 1)]
)
def test_an_object_must_reach_its_class_threshold(own, given, count):
    model = Predictor(BlockFinder(class_thresholds={"blue": own}))  # blue scores 0.3
    counts = detr.track(model, film(("blue", along(range(20, 100, 4), 60))), threshold=given)
    assert counts["objects"].total() == count


def test_objects_that_hide_each_other_under_a_panning_camera_are_counted_within_a_tenth():
    scene = Scene(200, seed=0, gap=8)
    counts = detr.track(Predictor(BlockFinder(side=160)), scene.write(Path("v.mp4")), counts="n.csv")
    assert counts["objects"].total() == pytest.approx(scene.truth()[0].total(), rel=0.1)


def test_a_still_object_keeps_its_number_when_the_camera_jerks():
    ground = Scene(50).ground
    for left in (200, 240):  # each jerk puts one where the other was
        ground.paste("red", (left, 150, left + 20, 170))
    with writing_video(Path("v.mp4"), 25) as add:
        for left in ([60] * 6 + [100] * 6) * 2:
            add(ground.crop((left, 0, left + 480, 320)))
    seen = []
    detr.track("blocks", "v.mp4", counts="n.csv", on_frame=seen.append)
    assert {tuple(each.tracks[each.boxes[:, 0].argsort()].tolist()) for each in seen} == {(1, 2)}


def test_blurring_hides_what_is_seen_too_briefly_to_be_counted():
    assert not detr.track("blocks", film(("lime", along([None, 100, None], 60))), style="blur")["objects"]
    before, after = (pictures(path)[1][:, :, 1].astype(int) for path in ("v.mp4", "predictions/v.mp4"))
    assert before[50, 90] > 240 and after[50, 90] < 200


def test_a_stream_is_tracked_and_its_password_goes_nowhere(tmp_path, monkeypatch, capfd):
    film(("red", along(range(20, 200, 6), 60)))
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        try:
            arguments = "--json", "found.json", "--counts", "n.csv", "-o", "drawn"
            assert main(["track", "blocks", f"http://me:secret@{host}/v.mp4?key=secret", *arguments]) == 0
            assert main(["track", "blocks", f"http://me:secret@{host}/none.mp4"]) == 2
        finally:
            server.shutdown()
    assert table("n.csv")[1] == [f"http://{host}", "1", "0", "0", "1"] and len(rows()) == 30
    (drawn,) = Path("drawn").iterdir()
    assert "secret" not in "".join([*capfd.readouterr(), str(rows()), drawn.name])


def test_ctrl_c_ends_a_camera_and_keeps_its_results(monkeypatch):
    class Capture:
        def __init__(self, number):
            self.frames = 0

        def read(self):
            self.frames += 1
            if self.frames == 21:
                signal.raise_signal(signal.SIGINT)
            return True, np.asarray(picture(SIZE, ("red", 10, 10, 40, 40)))[:, :, ::-1]

        isOpened, get, release = lambda _: True, lambda *_: 0, lambda _: None

    monkeypatch.setattr("cv2.VideoCapture", Capture)
    assert main(["track", "blocks", "0", "--counts", "n.csv", "--json", "found.json"]) == 0
    assert table("n.csv")[1] == ["camera 0", "1", "0", "0", "1"] and len(rows()) == 20


@pytest.mark.parametrize(
    ("video", "options", "named"),
    [
        ("v.mp4", {"lines": ["1,2,3"]}, "--line"),
        ("v.mp4", {"lines": ["5,5,5,5"]}, "--line"),
        ("v.mp4", {"lines": ["0.5,0,0.5,1"]}, "line 1"),
        ("v.mp4", {"zones": ["0,0,5,5,9,9"]}, "--zone"),
        ("v.mp4", {"zones": ["300,0,400,50"]}, "zone 1"),
        ("v.mp4", {"threshold": {"cat": 0.5}}, "cat"),
        ("v.mp4", {"counts": "v.mp4"}, "v.mp4"),
        ("none.mp4", {}, "none.mp4"),
        ("file://v.mp4", {}, "rtsp"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(video, options, named):
    content = Path(film(("red", along([50] * 3, 60)))).read_bytes()
    with pytest.raises(detr.InputError, match=naming(named)):
        detr.track("blocks", video, **options)
    assert {path: path.read_bytes() for path in Path().iterdir()} == {Path("v.mp4"): content}


def test_without_the_extra_its_name_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "norfair", None)
    with pytest.raises(detr.InputError, match=r"relation-detr\[track\]"):
        detr.track("blocks", "v.mp4")


@given(st.lists(st.integers(0, 500), min_size=4, max_size=4).filter(lambda each: each[:2] != each[2:]))
def test_a_crossing_is_named_after_the_way_that_the_object_moves(ends):
    (line,) = places_of([ends], [])
    middle, (x, y) = line.points.mean(0), np.diff(line.points, axis=0)[0]
    for step in (np.array([y, -x]), np.array([-y, x])):
        before, after = (Position(at, line.distance(at) > 0) for at in (middle - step, middle + step))
        way = {"leftward": -step[0], "rightward": step[0], "upward": -step[1], "downward": step[1]}
        assert way[line.event(before, after).split()[-1]] == max(way.values())
