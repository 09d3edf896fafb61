"""The `data.*` keys."""

from dataclasses import dataclass
from typing import Literal

from detr.config.setting import setting


@dataclass(slots=True)
class DataConfig:
    root: str = setting("datasets/coco", "The dataset's folder, annotation file or data.yaml.")
    classes: list[str] | None = setting(None, "Train on the classes of these names only.")
    keep_empty: bool = setting(True, "Train on images without boxes, as negatives.")
    preset: str = setting("detr", "The training augmentation.")
    image_size: int = setting(800, "The short side at evaluation. Training sizes scale with it.", least=16)
    max_size: int | None = setting(None, "The limit on the long side; null is 1333/800 of image_size.", least=16)
    workers: int | None = setting(None, "Loading workers for each process; null shares out the cores.", least=0)
    start_method: Literal["auto", "spawn", "fork", "forkserver"] = setting("auto", "How workers are started.")

    @property
    def long_side(self) -> int:
        return self.max_size or self.image_size * 1333 // 800
