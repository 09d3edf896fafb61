import json
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import httpx
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import detr
from detr.inference.predictor import Predictor
from detr.weights.file import save_weights
from tests.inference.blocks import BlockFinder, picture
from tests.serving.served import PHOTO, encoded, running, serving, until
from tests.tiny import lively_model

CONTENT = encoded(PHOTO)
NO_TORCH = "import sys; sys.modules['torch'] = None; from detr.cli import main; sys.exit(main())"


@pytest.fixture(scope="module")
def server():
    with serving(max_megabytes=0.2, max_megapixels=2) as client:
        yield client


def names(response):
    return [row["name"] for row in response.raise_for_status().json()]


def test_a_body_and_a_form_give_the_rows_of_predict(server, tmp_path):
    (photo := tmp_path / "a.png").write_bytes(CONTENT)
    detr.predict(Predictor(BlockFinder()), photo, json=tmp_path / "rows.json")
    rows = json.loads((tmp_path / "rows.json").read_bytes())
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}

    assert [row.pop("file") for row in rows] == [str(photo)] * 3
    assert server.post("/detect", content=CONTENT, headers=as_curl).json() == rows
    named = server.post("/detect", files={"image": ("café <b>.png", CONTENT)}).json()
    assert named == [{"file": "café <b>.png"} | row for row in rows]


@pytest.mark.parametrize(
    "query, found",
    [
        ("threshold=0.5", ["red", "lime"]),
        ("threshold=0.7&threshold=blue=0.2", ["red", "blue"]),
        ("classes=blue&classes=LIME", ["lime", "blue"]),
    ],
)
def test_options_select(server, query, found):
    assert names(server.post(f"/detect?{query}", content=CONTENT)) == found


def test_tiles_find_what_is_too_small(server):
    content = encoded(picture((1200, 1200), ("red", 500, 500, 508, 508)))
    assert names(server.post("/detect", content=content)) == []
    (row,) = server.post("/detect?tile=128", content=content).json()
    assert row["bbox"] == pytest.approx([500, 500, 8, 8])


def test_every_page_is_read_and_a_photo_is_turned_upright(server):
    pages = encoded(picture((160, 128)), "TIFF", save_all=True, append_images=[PHOTO.copy()])
    assert [row["frame"] for row in server.post("/detect", content=pages).json()] == [1, 1, 1]

    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    turned = encoded(PHOTO.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert server.post("/detect", content=turned).json() == server.post("/detect", content=CONTENT).json()


def test_the_drawn_picture_is_that_of_the_detections(server):
    found = Predictor(BlockFinder()).predict(PHOTO)
    for query, look in (("", {}), ("&style=dots&legend=false", {"style": "dots", "legend": False})):
        drawn = Image.open(BytesIO(server.post(f"/detect?format=png{query}", content=CONTENT).content))
        assert np.array_equal(drawn, found.draw(**look))
    assert Image.open(BytesIO(server.post("/detect?format=jpeg", content=CONTENT).content)).format == "JPEG"


@pytest.mark.parametrize(
    "query, sent, status, named",
    [
        ("", {}, 400, "empty"),
        ("", {"content": b"README.md"}, 400, "format"),
        ("", {"json": {"image": "docs/demo.png"}}, 400, "format"),
        ("", {"content": CONTENT[:-60]}, 400, "truncated"),
        ("", {"files": {"photo": CONTENT}}, 400, "image"),
        ("", {"files": {"image": (None, "docs/demo.png")}}, 400, "image"),
        ("", {"files": [("image", CONTENT)] * 2}, 400, "one file"),
        ("", {"content": CONTENT, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, 400, ""),
        ("threshold=2", {"content": CONTENT}, 400, "0 to 1"),
        ("threshold=nan", {"content": CONTENT}, 400, "0 to 1"),
        ("threshold=high", {"content": CONTENT}, 400, "high"),
        ("classes=rde", {"content": CONTENT}, 400, "red"),
        ("treshold=0.5", {"content": CONTENT}, 400, "treshold"),
        ("tile=-1", {"content": CONTENT}, 400, "32"),
        ("", {"content": bytes(200_001)}, 413, "--max-megabytes"),
        ("", {"content": [bytes(70_000)] * 3}, 413, "--max-megabytes"),
        ("", {"content": encoded(Image.new("1", (2000, 1001)))}, 413, "--max-megapixels"),
        ("", {"content": encoded(Image.new("1", (14000, 14000)))}, 413, "pixels"),
        ("tile=32", {"content": encoded(Image.new("1", (1400, 1400)))}, 413, "tiles"),
    ],
)
def test_a_bad_request_is_told_why_and_harms_no_other(server, query, sent, status, named):
    response = server.post(f"/detect?{query}", **sent)
    assert response.status_code == status and named in response.json()["detail"]
    assert names(server.post("/detect", content=CONTENT)) == ["red", "lime", "blue"]


def test_a_large_body_is_refused_before_it_is_sent(server):
    with socket.create_connection((server.base_url.host, server.base_url.port), timeout=30) as connection:
        connection.sendall(b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"Host": "localhost:1234", "Origin": "http://localhost:1234"}, 200),
        ({"Host": "[::1]:1234"}, 200),
        ({"Host": "example.test"}, 403),
        ({"Host": "localhost.example.test", "Origin": "http://localhost.example.test"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_on_loopback_only_its_own_names_are_answered(server, headers, status):
    assert server.post("/detect", content=CONTENT, headers=headers).status_code == status
    assert server.get("/", headers=headers).status_code == status


def test_beyond_loopback_a_token_is_made_and_needed(server):
    assert server.token is None
    with serving(host="0.0.0.0") as client:
        assert len(client.token) >= 32
        for auth in (None, ("me", "wrong"), ("me", "")):
            assert client.post("/detect", content=CONTENT, auth=auth).status_code == 401
        for path in ("/model", "/label-studio/health"):
            assert client.get(path, headers={"Authorization": "Basic ?"}).status_code == 401
            assert client.get(path, auth=("anyone", client.token)).status_code == 200
        bearer = {"Authorization": f"Bearer {client.token}", "Host": "example.test"}
        assert len(names(client.post("/detect", content=CONTENT, headers=bearer))) == 3
        assert client.get("/health").json() == {"status": "ok"}


def test_a_given_token_holds_on_loopback_and_thresholds_become_the_default():
    with serving(environment={"DETR_TOKEN": "secret"}, threshold=0.5) as client:
        assert client.token is None and client.get("/model").status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        assert [each["threshold"] for each in client.get("/model").json()["classes"]] == [0.5] * 3
        assert names(client.post("/detect", content=CONTENT)) == ["red", "lime"]
        assert names(client.post("/detect?threshold=blue=0.1", content=CONTENT)) == ["red", "lime", "blue"]


def with_block_at(x):
    return encoded(picture((160, 128), ("red", x, 10, x + 8, 30)))


@pytest.mark.skipif(sys.platform == "win32", reason="a test cannot send Ctrl-C to one process there")
def test_waiting_requests_are_batched_bounded_and_finished_on_ctrl_c(tmp_path):
    def batches():
        return list(map(int, (tmp_path / "batches").read_text(encoding="utf-8").split()))

    with serving({"folder": tmp_path}, queue=6, batch_size=4) as client, ThreadPoolExecutor(9) as clients:
        (tmp_path / "hold").touch()
        sent = [clients.submit(client.post, "/detect", content=with_block_at(0))]
        until(lambda: batches() == [1, 1])  # the first was the warm-up
        sent += [clients.submit(client.post, "/detect", content=with_block_at(10 * n)) for n in range(1, 9)]
        until(lambda: sum(each.done() for each in sent) == 3)
        assert client.get("/health").status_code == 200

        client.process.send_signal(signal.SIGINT)
        until(lambda: not listens(client))
        (tmp_path / "hold").unlink()
        answers = [each.result() for each in sent]
        assert client.process.wait(60) == 0

    assert sorted(answer.status_code for answer in answers) == [200] * 6 + [503] * 3
    for number, answer in enumerate(answers):
        if answer.status_code == 200:
            assert answer.json()[0]["bbox"][0] == pytest.approx(10 * number, abs=1e-3)
    assert batches() == [1, 1, 4, 1]


def listens(client):
    try:
        return httpx.get(client.base_url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_many_clients_each_get_their_own_answer():
    def ask(number):
        content, query = with_block_at(number), "?threshold=0.95" * (number % 7 == 0)
        response = client.post(f"/detect{query}", content=content[:-40] if number % 10 == 3 else content)
        return (
            [round(row["bbox"][0]) for row in response.json()]
            if response.is_success
            else response.status_code
        )

    with serving(batch_size=4) as client, ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(ask, range(150)))
    assert answers == [400 if n % 10 == 3 else [] if n % 7 == 0 else [n] for n in range(150)]


def test_weights_and_a_raw_file_give_predicts_masks_and_the_file_needs_no_torch(tmp_path):
    weights, raw, photo = tmp_path / "a.safetensors", tmp_path / "a.onnx", tmp_path / "a.png"
    save_weights(lively_model("auto", {"model.masks": True}), weights)
    detr.export(weights, raw, raw=True)
    photo.write_bytes(CONTENT)
    # Equal bits take equal threads, and an earlier test may have changed those of this process.
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    for model, start in ((weights, ["-m", "detr"]), (raw, ["-c", NO_TORCH])):
        with running(*start, "serve", model, "--port=0", environment=threads) as client:
            for options in ({}, {"threshold": 0.001, "nms": 0.3, "tile": 96}):
                rows = detr.load(model).predict(photo, **options).to_list()
                assert rows and "segmentation" in rows[0]
                assert client.post("/detect", content=CONTENT, params=options).json() == rows
            assert client.post("/detect?format=png", content=CONTENT).status_code == 200


@pytest.mark.parametrize(
    "options, named",
    [
        ({"port": 70_000}, "--port"),
        ({"queue": 0}, "--queue"),
        ({"max_megapixels": float("nan")}, "--max-megapixels"),
        ({"token": "two words"}, "token"),
        ({"label_studio": "localhost:8080"}, "http://"),
        ({"label_studio": "http://localhost:8080"}, "LABEL_STUDIO_API_KEY"),
        ({"port": 0, "threshold": {"rde": 0.5}}, "red"),
    ],
)
def test_wrong_options_are_refused_at_the_start(options, named, monkeypatch):
    monkeypatch.delenv("LABEL_STUDIO_API_KEY", raising=False)
    with pytest.raises(detr.InputError, match=named):
        detr.serve(Predictor(BlockFinder()), **options)


def test_a_port_in_use_is_named(server):
    with pytest.raises(detr.InputError, match=str(server.base_url.port)):
        detr.serve("no model is loaded yet", port=server.base_url.port)
