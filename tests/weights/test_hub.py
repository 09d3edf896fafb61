"""Relation-DETR in the hub's layout, and its download from a hub on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from detr.structures.resize import ShortSide
from detr.weights.sources import load_model
from tests.reference import formula

# What the authors' conversion to transformers renames, in order. A decoder's norms are numbered out of their order.
HUB_NAMES = [
    *((f"encoder.layers.{n}.norm1", f"encoder.layers.{n}.self_attn_layer_norm") for n in range(6)),
    *((f"encoder.layers.{n}.norm2", f"encoder.layers.{n}.final_layer_norm") for n in range(6)),
    (".norm1.", ".encoder_attn_layer_norm."),
    (".norm2.", ".self_attn_layer_norm."),
    (".norm3.", ".final_layer_norm."),
    (".cross_attn.", ".encoder_attn."),
    (".linear", ".fc"),
    ("tgt_embed", "target_embed"),
    ("level_embeds", "level_embed"),
    ("transformer.", "model."),
    ("neck.", "model.neck."),
    ("backbone.", "model.backbone.model._backbone."),
]


@pytest.fixture(scope="module")
def authors_tensors():
    return formula.state_dict(
        formula.load(Path(formula.__file__).parent / "cases" / "relation_detr_tiny.json")
    )


@pytest.fixture(scope="module")
def folder(authors_tensors, tmp_path_factory):
    folder, tensors = tmp_path_factory.mktemp("hub"), {}
    for name, tensor in authors_tensors.items():
        for old, new in HUB_NAMES:
            name = name.replace(old, new)
        if "in_proj_" in name:
            for letter, part in zip("qkv", tensor.chunk(3), strict=True):
                tensors[name.replace("in_proj_", f"{letter}_proj.")] = part.clone()
        else:
            tensors[name] = tensor
    save_file(tensors, folder / "model.safetensors")
    files = {
        "config.json": {"model_type": "relation_detr", "id2label": dict(enumerate(["none", *"abcd"]))},
        "preprocessor_config.json": {"size": {"shortest_edge": 96, "longest_edge": 160}},
    }
    for name, settings in files.items():
        (folder / name).write_text(json.dumps(settings), encoding="utf-8")
    return folder


def test_the_hubs_layout_gives_the_model_of_the_authors_file(authors_tensors, folder, tmp_path):
    torch.save(authors_tensors, tmp_path / "authors.pth")
    ours, expected = load_model(folder), load_model(tmp_path / "authors.pth")
    assert ours.config == expected.config
    torch.testing.assert_close(ours.module.state_dict(), expected.module.state_dict(), atol=0, rtol=0)
    assert (ours.classes.names, ours.preprocessing.resize) == (("", *"abcd"), ShortSide(96, 160))


@pytest.fixture(scope="module")
def repositories(folder, tmp_path_factory):
    """Also the two networks of `auto`, with random weights."""
    resnet, vit = (tmp_path_factory.mktemp(name) for name in ("resnet", "vit"))
    save_file(timm.create_model("resnet18").state_dict(), resnet / "model.safetensors")
    save_file(timm.create_model("vit_small_patch14_dinov2").state_dict(), vit / "model.safetensors")
    return {
        "xiuqhou/relation-detr-resnet50": folder,
        "timm/resnet18.a1_in1k": resnet,
        "facebook/dinov2-small": vit,
    }


@pytest.fixture
def hub(repositories):
    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def do_HEAD(self):
            if self.path.startswith("/api/models/"):
                return self.describe(self.path.removeprefix("/api/models/").partition("?")[0])
            repository, _, name = self.path[1:].partition("/resolve/main/")
            headers = {"X-Repo-Commit": "0" * 40}
            if repository not in repositories or not (repositories[repository] / name).is_file():
                return self.answer(404, **headers, **{"X-Error-Code": "EntryNotFound"})
            body = (repositories[repository] / name).read_bytes()
            headers["ETag"] = hashlib.sha256(body).hexdigest()
            if hub.xet and name.endswith(".safetensors"):
                # Not the file's SHA-256, though it looks like one. The stubbed transfer fetches this route.
                headers["X-Xet-Hash"] = hashlib.sha256(b"xet" + body).hexdigest()
                headers["X-Xet-Refresh-Route"] = f"http://127.0.0.1:{hub.server_port}{self.path}"
            if self.command == "GET" and name.endswith(".safetensors"):
                hub.transfers += 1
                body = body[:-4] + b"oops" if hub.transfers <= hub.garbled_transfers else body
            return self.answer(hub.statuses.get(name, 200), body, **headers)

        def describe(self, repository):
            if not hub.has_api or repository not in repositories:
                return self.answer(404)
            body = (repositories[repository] / "model.safetensors").read_bytes()
            lfs = {"size": len(body), "sha256": hashlib.sha256(body).hexdigest(), "pointerSize": 134}
            files = [{"rfilename": "config.json"}, {"rfilename": "model.safetensors", "lfs": lfs}]
            return self.answer(200, json.dumps({"id": repository, "siblings": files}).encode())

        def do_GET(self):
            self.do_HEAD()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.statuses, hub.xet, hub.has_api, hub.transfers, hub.garbled_transfers = {}, False, True, 0, 0
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


XET_STUB = """
import urllib.request, huggingface_hub.file_download
def transfer(*, incomplete_path, xet_file_data, **_):
    urllib.request.urlretrieve(xet_file_data.refresh_route, incomplete_path)
huggingface_hub.file_download.xet_get = transfer
"""
LOAD = (
    "from detr.weights.sources import load_model; print(load_model('relation_detr_r50_coco').preprocessing)"
)
BUILD_AUTO = """
from detr.config import read_config
from detr.models import build_backbone
for _ in range(2):
    backbone = build_backbone(read_config("auto").model.backbone, pretrained=True)
print(*(f"{each.double().sum():.6f}" for each in backbone.state_dict().values()))
"""


def run(code, hub, home, **variables):
    """In a new process, since the hub's client reads its variables once."""
    variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(home)}
    usual = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", XET_STUB + code],
        env=usual | variables,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    return " ".join((done.stdout + done.stderr).split())


def cached_weights(home):
    return [file.read_bytes() for file in home.glob("hub/models--*/snapshots/*/model.safetensors")]


def test_a_failing_hub_is_not_taken_for_a_missing_file(hub, tmp_path):
    hub.statuses["preprocessor_config.json"], hub.has_api = 501, False
    assert re.search("InputError: .*xiuqhou/relation-detr-resnet50", run(LOAD, hub, tmp_path))
    hub.statuses.clear()
    assert repr(ShortSide(96, 160)) in run(LOAD, hub, tmp_path)
    assert repr(ShortSide(96, 160)) in run(LOAD, hub, tmp_path, HF_HUB_OFFLINE="1")


def test_autos_networks_come_once_from_a_hub_with_xet(hub, repositories, tmp_path):
    hub.xet = True
    sums = run(BUILD_AUTO, hub, tmp_path).split()
    for repository, name in (
        ("timm/resnet18.a1_in1k", "conv1.weight"),
        ("facebook/dinov2-small", "cls_token"),
    ):
        file = repositories[repository] / "model.safetensors"
        assert f"{load_file(file)[name].double().sum():.6f}" in sums
        assert file.read_bytes() in cached_weights(tmp_path)
    assert hub.transfers == 2


@pytest.mark.parametrize("xet", [False, True])
def test_damaged_weights_are_fetched_again_and_never_used_or_deleted(hub, folder, tmp_path, xet):
    hub.xet, hub.garbled_transfers = xet, 2
    sound = (folder / "model.safetensors").read_bytes()
    assert "RunError" in run(LOAD, hub, tmp_path)
    assert cached_weights(tmp_path) == [sound[:-4] + b"oops"]
    assert repr(ShortSide(96, 160)) in run(LOAD, hub, tmp_path)
    assert (cached_weights(tmp_path), hub.transfers) == ([sound], 3)
