"""Real servers for the tests. Run as a module, this serves a model whose right answers are known."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import httpx
import numpy as np

import detr
from detr.inference.predictor import Predictor
from detr.structures.quadrilaterals import of_corners
from detr.tasks.keypoints import Keypoints
from detr.tasks.keypoints.skeleton import Skeleton
from detr.tasks.masks import Masks
from detr.tasks.rotated import Rotated
from tests.inference.blocks import BlockFinder, picture

ROOT = Path(__file__).resolve().parents[2]
BLOCKS = ("red", 8, 12, 40, 60), ("lime", 64, 20, 96, 44), ("blue", 100, 80, 140, 120)
PHOTO = picture((160, 128), *BLOCKS)


def encoded(image, format="PNG", **options):
    image.save(content := BytesIO(), format, **options)
    return content.getvalue()


class Held(BlockFinder):
    """It waits while `folder` has a file `hold`, notes its batches' sizes there, and may give shapes."""

    def __init__(self, folder, masks=False, points=False, **options):
        super().__init__(**options)
        self.folder, self.tasks = folder and Path(folder), (Masks(),) * masks
        self.tasks += (Rotated(), Keypoints((Skeleton.of(["middle"]),) * 3)) * points

    def run(self, images, limit):
        if self.folder:
            with (self.folder / "batches").open("a", encoding="utf-8") as file:
                print(len(images), file=file)
            while (self.folder / "hold").exists():
                time.sleep(0.01)
        found = super().run(images, limit)
        if not self.tasks:
            return found
        if Rotated() in self.tasks:  # a diamond inside a square block
            corners = of_corners(found.boxes)
            poses = np.insert(corners.mean(2, keepdims=True), 2, 1, axis=3)
            return replace(
                found, further={"parallelograms": (corners + np.roll(corners, 1, 2)) / 2, "poses": poses}
            )
        features = np.stack([image[:, 2::4, 2::4] / 255 - 0.5 for image in images])
        return replace(found, further={"mask_embeddings": np.eye(3)[found.labels], "mask_features": features})


@contextmanager
def running(*words, environment=None):
    """Yield a client of the server that Python starts with these words, with its `process` and its `token`."""
    process = subprocess.Popen(
        [sys.executable, *map(str, words)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env=os.environ | (environment or {}),
    )
    try:
        printed = ""
        while "/docs" not in printed:
            line = process.stdout.readline()
            assert line, printed
            printed += line
        port, token = re.search(r":(\d+)/(?:#token=(\S+))?\n", printed).groups()
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
            client.process, client.token = process, token
            yield client
    finally:
        process.kill()
        process.communicate()


def serving(model=None, environment=None, **options):
    """`model` are the arguments of `Held`, and `options` those of `detr.serve`."""
    arguments = json.dumps([{"folder": None} | (model or {}), {"port": 0} | options], default=str)
    return running("-m", "tests.serving.served", arguments, environment=environment)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


if __name__ == "__main__":
    model, options = json.loads(sys.argv[1])
    detr.print_events()
    detr.serve(Predictor(Held(**model)), **options)
