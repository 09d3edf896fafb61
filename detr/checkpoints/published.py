"""The authors' published files by name, and the cache of downloaded models."""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import torch
from filelock import FileLock

from detr.downloads.fetching import fetch
from detr.files import make_folder

RELEASES = "https://github.com/xiuqhou/Relation-DETR/releases/download"

# Each name is that of a file in the release, without `.pth`.
PUBLISHED = {
    "relation_detr_resnet50_800_1333_coco_1x": "v1.0.0",
    "relation_detr_resnet50_800_1333_coco_2x": "v1.0.0",
    "relation_detr_swin_l_800_1333_coco_1x": "v1.0.0",
    "relation_detr_swin_l_800_1333_coco_2x": "v1.0.0",
    "relation_detr_focalnet_large_lrf_fl4_1200_2000_o365_4e-coco_2x": "v1.0.0",
    "dino_pp_resnet50_800_1333_coco_1x": "v1.0.1",
    "dab_def_detr_pp_resnet50_800_1333_coco_1x": "v1.0.1",
    "dn_def_detr_pp_resnet50_800_1333_coco_1x": "v1.0.1",
}


def published_url(name: str) -> str:
    return f"{os.environ.get('DETR_RELEASES_URL', RELEASES).rstrip('/')}/{PUBLISHED[name]}/{name}.pth"


def cached(url: str) -> Path:
    """The file behind `url`, which is downloaded once."""
    name = re.sub(r"[^\w.-]", "_", urlsplit(url).path.rpartition("/")[2])[-100:]
    path = (
        Path(torch.hub.get_dir())
        / "relation-detr"
        / f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}"
    )
    if not path.is_file():
        make_folder(path.parent)
        with FileLock(f"{path}.lock"):  # a run's processes all ask at once
            if not path.is_file():
                fetch(url, path, "get the file by other means and name its path")
    return path
