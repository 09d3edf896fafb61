"""Relation-DETR in the hub's layout, and its download from a hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from detr.checkpoints import load_model
from detr.structures.resize import ShortSide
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


@pytest.fixture
def hub(folder):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, name = self.path.partition("/resolve/main/")
            known = repository == "/xiuqhou/relation-detr-resnet50" and (folder / name).is_file()
            status = hub.statuses.get(name, 200) if known else 404
            body = (folder / name).read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[::-1] if name == hub.garbled else body)

        def do_GET(self):
            self.do_HEAD()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.statuses, hub.garbled = {}, None
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


def test_a_failing_hub_is_not_taken_for_a_missing_file_nor_a_damaged_one_kept(hub, tmp_path):
    def load(**variables):
        """In a new process, since the hub's client reads its variables once."""
        code = "from detr.checkpoints import load_model as load; print(load('relation_detr_r50_coco').preprocessing)"
        variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        usual = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        run = subprocess.run(
            [sys.executable, "-X", "utf8", "-c", code],
            env=usual | variables,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        return " ".join((run.stdout + run.stderr).split())

    hub.statuses["preprocessor_config.json"] = 501
    assert "InputError: xiuqhou/relation-detr-resnet50 is no file or folder here, and could not be" in load()
    hub.statuses.clear()
    if sys.platform != "win32":  # where the cache may have no links, whose targets are named by the checksum
        hub.garbled = "model.safetensors"
        assert "model.safetensors is damaged" in load()
        hub.garbled = None
    assert repr(ShortSide(96, 160)) in load()
    assert repr(ShortSide(96, 160)) in load(HF_HUB_OFFLINE="1")
