import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from detr.cli import main
from detr.data import coco_download as coco
from detr.io import fetching
from tests.data.files import coco_document, load, picture, snapshot
from tests.data.naming import names

VAL = "/zips/val2017.zip"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers["Range"]))
        if self.path not in site.files or len(site.requests) > site.answers:
            return self.send_error(404 if self.path not in site.files else 503)
        data, start = site.files[self.path], 0
        tag = f'"{hash(data)}"'
        if site.ranges and self.headers["Range"] and self.headers["If-Range"] in (None, tag):
            start = int(self.headers["Range"][6:-1])
        self.send_response(206 if start else 200)
        self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(data) - start))
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(data[start:][: site.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    """COCO in miniature, on loopback."""
    document = coco_document()
    for image in document["images"]:
        image["file_name"] = f"{image['id']:012}.jpg"
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.photo = picture(tmp_path / "photo.jpg").read_bytes()
    server.requests, server.ranges, server.cut, server.answers = [], True, None, 1000
    labels = {
        f"annotations/{task}_{split}2017.json": json.dumps(document)
        for task in ("instances", "captions")
        for split in ("train", "val")
    }
    server.files = {"/annotations/annotations_trainval2017.zip": zipped(labels)}
    for split in ("train", "val"):
        server.files[f"/zips/{split}2017.zip"] = zipped(
            {f"{split}2017/{n:012}.jpg": server.photo for n in (1, 2)}
        )
    server.url, server.folder = f"http://127.0.0.1:{server.server_port}", tmp_path / "deep" / "coco"
    monkeypatch.setattr(coco, "COCO_SITE", server.url)
    monkeypatch.setattr(fetching, "PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def fetch(site, *words):
    return main(["data", "download", "coco", "-o", str(site.folder), "--mirror", site.url, *words])


def sizes(site):
    return {name: len(split) for name, split in load(site.folder).splits.items()}


def test_only_what_is_lacking_is_fetched(site):
    assert fetch(site, "--split", "val") == 0
    assert sizes(site) == {"val": 2}
    assert fetch(site) == 0
    assert sizes(site) == {"train": 2, "val": 2}
    assert sorted(path.name for path in site.folder.iterdir()) == ["annotations", "train2017", "val2017"]
    assert site.requests.count((VAL, None)) == 1
    site.requests.clear()
    assert fetch(site) == 0 and site.requests == []


def test_broken_connections_are_taken_up_again(site):
    site.cut = 500
    assert fetch(site) == 0
    assert site.requests[:3] == [(VAL, None), (VAL, "bytes=500-"), (VAL, "bytes=1000-")]
    assert (site.folder / "val2017/000000000002.jpg").read_bytes() == site.photo


@pytest.mark.parametrize("meanwhile", ["nothing", "no ranges", "a new file"])
def test_a_second_run_goes_on(site, meanwhile, capsys):
    site.cut, site.answers = 500, 1
    assert fetch(site) == 1
    assert names(capsys.readouterr().err, site.url + VAL, "--mirror")
    site.cut, site.answers, site.requests, site.ranges = None, 1000, [], meanwhile != "no ranges"
    if meanwhile == "a new file":
        site.files[VAL] = zipped({f"val2017/{n:012}.jpg": site.photo for n in (3, 2, 1)})
    assert fetch(site) == 0
    assert site.requests[0] == (VAL, "bytes=500-")
    assert sizes(site) == {"train": 2, "val": 2}


def test_nothing_is_written_outside_the_splits_folder(site, tmp_path):
    link = zipfile.ZipInfo("val2017/3.jpg")
    link.external_attr = 0o120777 << 16
    strays = [
        "../stray.jpg",
        "val2017/../../1.jpg",
        "val2017\\..\\1.jpg",
        str(tmp_path / "stray.jpg"),
        "run.py",
    ]
    site.files[VAL] = zipped({"val2017/1.jpg": site.photo, link: "../..", **dict.fromkeys(strays, "x")})
    assert fetch(site, "--split", "val") == 0
    names = {path.relative_to(tmp_path).as_posix().removeprefix("deep/coco/") for path in snapshot(tmp_path)}
    assert names == {"photo.jpg", "val2017/1.jpg", "val2017/3.jpg", "annotations/instances_val2017.json"}
    assert not (site.folder / "val2017/3.jpg").is_symlink()


@pytest.mark.parametrize("fault", ["a web page", "a flipped byte", "too much", "other content", "absent"])
def test_a_bad_archive_leaves_nothing_and_can_be_fetched_again(site, fault):
    sound = site.files.pop(VAL)
    faulty = {
        "a web page": b"<html>Please log in</html>",
        "a flipped byte": sound[:900] + bytes([sound[900] ^ 1]) + sound[901:],
        "too much": zipped({"val2017/1.jpg": bytes(10**7)}),
        "other content": zipped({"readme": "x"}),
    }
    site.files |= {VAL: faulty[fault]} if fault in faulty else {}
    assert fetch(site) == (2 if fault == "absent" else 1)
    assert not (site.folder / "val2017").exists()
    site.files[VAL] = sound
    assert fetch(site) == 0 and sizes(site) == {"train": 2, "val": 2}


def test_too_little_room_and_a_wrong_mirror_are_refused(site, monkeypatch, capsys):
    assert fetch(site, "--mirror", "somewhere") == 2
    monkeypatch.setattr(fetching.shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    assert fetch(site) == 2
    assert names(capsys.readouterr().err, site.folder, "GB")
