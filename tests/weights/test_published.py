"""The authors' files: their class names, and their download from a server on loopback."""

import hashlib
import io
import re
import threading
from base64 import b64encode
from http.client import IncompleteRead
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch

import detr
from detr.config.catalogue import PUBLISHED, SIZES
from detr.weights.locating import locate
from detr.weights.sources import load_model
from tests.inference.messages import lines_naming, naming
from tests.reference import formula

NAME = "dino_pp_resnet50_800_1333_coco_1x"


@pytest.fixture(scope="module")
def tensors():
    return formula.state_dict(formula.load(Path(formula.__file__).parent / "cases" / "dino_tiny.json"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            if self.path.partition("?")[0] != f"/v1.0.1/{NAME}.pth":
                return self.send_error(404)
            self.send_response(200)
            for name, value in {"Content-Length": str(len(server.body)), **server.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(server.body[: server.cut])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.body, server.cut, server.headers = [], b"0123456789", None, {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("DETR_RELEASES_URL", server.url)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        monkeypatch.setattr("detr.io.fetching.PAUSE", 0)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_known_name_is_downloaded_once_and_keeps_its_class_names(server, tensors):
    names = [
        point for name in ("none", "person", "none", "信号灯", "hot dog") for point in (*map(ord, name), -1)
    ]
    buffer = io.BytesIO()
    torch.save(tensors | {"_classes_": torch.tensor(names)}, buffer)
    server.body = buffer.getvalue()
    classes = load_model(NAME).classes
    assert classes.names == ("", "person", "", "信号灯", "hot dog") and classes.ids == (0, 1, 2, 3, 4)
    assert locate(f"{NAME}.pth") == locate(NAME) and len(server.requests) == 1


def with_rows(tensors, rows):
    """The bytes of a file with this many classes, and no names for them."""
    resized = {
        name: torch.zeros(rows, *tensor.shape[1:])
        for name, tensor in tensors.items()
        if "class_head" in name or "label_encoder" in name
    }
    torch.save(tensors | resized, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("rows", [80, 91])
def test_a_published_file_has_cocos_names_by_its_name_or_address(server, tensors, rows):
    server.body = with_rows(tensors, rows)
    for source in (NAME, f"{server.url}/v1.0.1/{NAME}.pth?download=1"):
        classes = load_model(source).classes
        assert classes.ids[classes.names.index("toothbrush")] == 90


@pytest.mark.parametrize(
    ("name", "is_coco"),
    [
        (f"{NAME}.pth", True),
        (f"{NAME} (1).pth", True),
        ("own.pth", False),
        ("checkpoint_best_regular.pth", False),
        (f"{NAME}_finetuned.pth", False),
        ("relation_detr_resnet50_800_1333_sa_det_100k_1x.pth", False),
    ],
)
def test_only_a_published_file_gets_cocos_names(tmp_path, tensors, name, is_coco):
    (tmp_path / name).write_bytes(with_rows(tensors, 80))
    assert load_model(tmp_path / name).classes.names[:2] == (("person", "bicycle") if is_coco else ("0", "1"))


def test_a_file_with_a_published_digest_is_known_under_any_name(tmp_path, tensors, monkeypatch):
    (tmp_path / "renamed.pth").write_bytes(content := with_rows(tensors, 91))
    digests = (hashlib.md5(content).hexdigest(),)
    monkeypatch.setattr("detr.weights.importers.class_names.COCO_FILE_MD5S", digests)
    assert load_model(tmp_path / "renamed.pth").classes.names[1] == "person"


def test_a_download_that_breaks_off_is_not_kept_as_the_model(server):
    url, server.cut = f"{server.url}/v1.0.1/{NAME}.pth?download=1", 4
    with pytest.raises(detr.RunError, match=naming(url)) as caught:
        locate(url)
    assert isinstance(caught.value.__cause__, IncompleteRead)
    server.cut = None
    assert locate(url).read_bytes() == server.body


@pytest.mark.parametrize("where", ["address", "Repr-Digest", "x-ms-blob-content-md5", "x-goog-hash"])
def test_a_download_is_held_against_its_publishers_checksum(server, where):
    sha256, md5 = (hashlib.new(name, server.body).digest() for name in ("sha256", "md5"))
    values = {
        "Repr-Digest": f"sha-256=:{b64encode(sha256).decode()}:",
        "x-ms-blob-content-md5": b64encode(md5).decode(),
        "x-goog-hash": f"crc32c=AAAAAA==, md5={b64encode(md5).decode()}",
    }
    url = f"{server.url}/v1.0.1/{NAME}.pth" + (f"#sha256={sha256.hex()}" if where == "address" else "")
    server.headers = {name: value for name, value in values.items() if name == where}
    sound, server.body = server.body, server.body[::-1]
    with pytest.raises(detr.RunError, match=naming(url)) as caught:
        locate(url)
    assert lines_naming(str(caught.value).replace(url, ""), "md5" if where.startswith("x-") else "sha256")
    server.body = sound
    assert locate(url).read_bytes() == sound


def test_a_url_that_is_not_there_is_a_mistake_in_the_input(server):
    with pytest.raises(detr.InputError, match="404"):
        locate(f"{server.url}/other.pth")


@pytest.mark.parametrize("name", PUBLISHED)
def test_every_published_name_has_a_config_and_a_place(name):
    assert PUBLISHED[name].config in SIZES
    assert re.fullmatch(rf"[\w-]+/[\w-]+|https://github\.com/.*/{name}\.pth", PUBLISHED[name].source)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("transformer.extra.weight", naming(1, "extra.weight")),
        ("transformer.decoder.norm.bias", naming(1, "decoder.norm.bias")),
    ],
)
def test_the_import_is_strict(tensors, tmp_path, change, message):
    changed = dict(tensors)
    if changed.pop(change, None) is None:
        changed[change] = torch.ones(1)
    torch.save(changed, tmp_path / "changed.pth")
    with pytest.raises(detr.InputError, match=message):
        load_model(tmp_path / "changed.pth")
