"""Videos, folders and pages, from the command and from Python."""

import struct
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import detr
from detr.errors import InputError
from detr.inference.predictor import Predictor
from detr.media.video import UnreadableVideo, Video, writing_video
from detr.weights.file import save_weights
from tests.inference.blocks import BlockFinder, picture
from tests.inference.messages import naming, warnings_naming
from tests.inference.test_predict_command import IMAGE, contents, film, rows, run, write  # noqa: F401
from tests.tiny import tiny_model

# ruff: noqa: F811

THREE = picture((160, 128), ("red", 8, 8, 40, 40), ("lime", 60, 8, 90, 40), ("blue", 8, 60, 40, 90))


def sliding(frame):
    return picture((160, 128), ("red", 2 * frame, 32, 2 * frame + 48, 96))


def with_a_blank_frame(path, bad):
    with av.open(path, "w") as container:
        stream = container.add_stream("mjpeg", 10, width=160, height=128, pix_fmt="yuvj420p")
        for frame in range(40):
            container.mux(stream.encode(av.VideoFrame.from_image(sliding(frame))))
    data = bytearray(Path(path).read_bytes())
    end = data.index(b"movi")
    for _ in range(bad + 1):
        start = data.index(b"00dc", end) + 8
        end = start + struct.unpack_from("<I", data, start - 4)[0]
    data[start:end] = bytes(end - start)
    Path(path).write_bytes(data)


@pytest.mark.parametrize("bad", [0, 10, 37, 39])
def test_a_bad_frame_is_named_and_the_rest_keep_their_numbers(run, capsys, bad):
    with_a_blank_frame("v.avi", bad)
    assert run("v.avi", "--json", "found.json", "--classes", "red") == 0
    good = [frame for frame in range(40) if frame != bad]
    assert [(row["frame"], row["time"]) for row in rows()] == [(frame, frame / 10) for frame in good]
    assert [row["bbox"][0] for row in rows()] == pytest.approx([2 * frame for frame in good], abs=1.5)
    assert warnings_naming(capsys.readouterr().out, "v.avi", bad, but=good)


def test_a_variable_rate_is_kept_in_h264(run):
    times = np.r_[0, np.cumsum([0.025] * 10 + [0.175] * 9)].tolist()
    with writing_video(Path("v.mp4"), 10) as add:
        for frame, time in enumerate(times):
            add(sliding(frame), time)
    assert run("v.mp4", "--json", "found.json", "--output", "out") == 0
    assert [row["time"] for row in rows()] == pytest.approx(times)
    with av.open("out/v.mp4") as drawn:
        stream = drawn.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        assert [frame.time for frame in drawn.decode(stream)] == pytest.approx(times)


def test_a_phones_video_comes_upright_and_odd_sides_can_be_drawn(tmp_path):
    with writing_video(path := tmp_path / "v.mp4", 10) as add:
        add(picture((159, 127), ("red", 0, 0, 40, 20)))
    data = bytearray(path.read_bytes())
    # A quarter turn clockwise.
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(data)
    (found,) = Predictor(BlockFinder()).stream(path)
    assert found.image.size == (128, 160)
    assert found.boxes.tolist() == [pytest.approx([108, 0, 128, 40], abs=1)]


def recording(path, container, pixel_shape=Fraction(1)):
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream("libx264", 5)
        stream.width, stream.height = sliding(0).size
        stream.codec_context.sample_aspect_ratio = pixel_shape
        for frame in range(5):
            file.mux(stream.encode(av.VideoFrame.from_image(sliding(frame))))
        file.mux(stream.encode())


@pytest.mark.parametrize(
    ("name", "container", "source"),
    [("v.ts", "mpegts", "in"), ("v.h264", "h264", "in"), ("v.rec", "mpegts", "in/v.rec")],
)
def test_a_cameras_recording_is_a_video_and_typescript_is_not(run, name, container, source):
    recording(Path("in", name), container)
    Path("in/app.ts").write_text("export {};", encoding="utf-8")
    assert run(source, "--json", "found.json", "--classes", "red") == 0
    assert [row["frame"] for row in rows()] == list(range(5))


@pytest.mark.parametrize(("name", "container"), [("v.mp4", "mp4"), ("v.mkv", "matroska")])
def test_the_drawn_video_keeps_the_shape_of_the_pixels(run, name, container):
    recording(Path("in", name), container, Fraction(4, 3))
    assert run("in", "--output", "out") == 0
    with av.open("out/v.mp4") as drawn:
        assert drawn.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def test_a_playlist_is_no_video(tmp_path):
    film(tmp_path / "other.mp4", 2)
    (tmp_path / "v.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n", encoding="utf-8")
    with (
        pytest.raises(UnreadableVideo, match=naming("v.mp4")),
        closing(Video(tmp_path / "v.mp4")) as video,
    ):
        list(video)


def test_every_page_is_predicted(run):
    sliding(0).save("stack.tif", save_all=True, append_images=[sliding(5), sliding(10)])
    assert run("stack.tif", "--json", "found.json", "--output", "out") == 0
    assert [(row["frame"], row["bbox"][0]) for row in rows()] == [(0, 0), (1, 10), (2, 20)]
    assert sorted(contents("out")) == [f"stack-page000{page}.jpg" for page in range(3)]
    assert [found.frame for found in Predictor(BlockFinder()).stream("stack.tif")] == [0, 1, 2]


def test_one_result_for_a_file_of_pages_comes_with_a_warning(run, capsys):
    sliding(0).save("stack.tif", save_all=True, append_images=[sliding(5)])
    assert Predictor(BlockFinder()).predict("stack.tif").boxes[0, 0] == 0
    assert warnings_naming(capsys.readouterr().out, "stack.tif", "stream")


def test_images_of_an_unread_kind_are_mentioned(run, capsys):
    write("in/a.png")
    Path("in/b.CR2").touch()
    assert run("in") == 0
    assert "b.CR2" in capsys.readouterr().out


def test_stream_takes_what_the_command_takes(run, capsys):
    write("in/a.png", "in/deep/b.png")
    Path("in/bad.jpg").touch()
    film("in/v.mp4", 2)
    predictor = Predictor(BlockFinder())

    def origins(source):
        return [(found.file.name, found.frame, found.time, found.names) for found in predictor.stream(source)]

    frames = [("v.mp4", 0, 0, ["red"]), ("v.mp4", 1, 0.08, ["red"])]
    a, b = ((name, None, None, ["red"]) for name in ("a.png", "b.png"))
    assert origins("in") == [a, *frames, b]
    assert "bad.jpg" in capsys.readouterr().out
    assert origins(Path("in/v.mp4")) == frames
    assert origins("in/**/*.png") == origins(["in/a.png", "in/deep"]) == [a, b]
    with pytest.raises(InputError, match=r"bad\.jpg"):
        origins("in/bad.jpg")
    for source in ("in", "in/v.mp4"):
        with pytest.raises(InputError, match=r"stream\(path\)"):
            predictor.predict(source)


def test_thresholds_by_class():
    predict = Predictor(BlockFinder(threshold=0.5)).predict
    assert predict(THREE).names == ["red", "lime"]
    assert predict(THREE, threshold={"red": 0.95, "blue": 0.2}).names == ["lime", "blue"]
    for threshold, message in (
        ({"rde": 0.5}, naming("rde", "red", but=["lime"])),
        ({"red": 50}, naming("red", 50)),
    ):
        with pytest.raises(InputError, match=message):
            predict(THREE, threshold=threshold)


def test_drawing_without_captions(run):
    write("a.png")
    assert run("a.png", "--no-captions") == 0
    with Image.open("predictions/a.png") as drawn:
        assert drawn.getbbox() == (20, 40, 101, 81)


def test_the_contrast_rule_travels_with_the_weights(tmp_path):
    thermal = np.full((64, 64), 7500, np.uint16)
    thermal[20:40, 20:40] = 7580
    cv2.imwrite(str(tmp_path / "a.png"), thermal)
    model = tiny_model()
    for contrast, expected in (("stretch", (0, 255)), ("fixed", (29, 29))):
        steps = replace(model.preprocessing, contrast=contrast)
        save_weights(model.with_settings(preprocessing=steps), tmp_path / "model.safetensors")
        predictor = detr.load(tmp_path / "model.safetensors")
        for found in predictor.predict([tmp_path / "a.png", thermal, Image.fromarray(thermal)]):
            assert found.image.getextrema()[0] == expected


def test_weights_of_the_first_release_keep_the_fixed_rule():
    folder = Path(__file__).parents[1] / "fixtures" / "format_1"
    weights = detr.load(folder / "last.safetensors", backbone="tests.tiny:own_backbone")
    export = detr.load(folder / "exports" / "stretch.onnx")
    assert {model.settings.preprocessing.contrast for model in (weights, export)} == {"fixed"}


def test_to_supervision():
    pytest.importorskip("supervision")
    found = Predictor(BlockFinder()).predict(THREE)
    theirs = found.to_supervision()
    assert np.array_equal(theirs.xyxy, found.boxes) and np.array_equal(theirs.confidence, found.scores)
    assert (theirs.class_id.tolist(), theirs["class_name"].tolist()) == ([0, 1, 2], ["red", "lime", "blue"])
    assert len(found[:0].to_supervision()) == 0
