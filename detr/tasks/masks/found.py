"""The masks of detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image
from pycocotools import mask as coco

from detr.media.drawing import draw_masks
from detr.structures.instances import Instances, object_array
from detr.tasks.interface import UnusableShape
from detr.tasks.masks.outlines import Outlines
from detr.tasks.masks.polygons import outline_of, rle_of, simplified, traced_rle
from detr.tasks.masks.rle import Rle, bitmap_of, checked_rle, for_json, patch_of


@dataclass(frozen=True, eq=False)
class FoundMasks(Instances):
    counts: np.ndarray  # (n,) of bytes: those of each `Rle`
    sizes: np.ndarray  # (n, 2) the height and width of each one's picture

    @classmethod
    def of(cls, rles: Sequence[Rle]) -> Self:
        sizes = np.array([rle["size"] for rle in rles], np.int32).reshape(-1, 2)
        return cls(object_array([rle["counts"] for rle in rles]), sizes)

    @classmethod
    def from_results(cls, values: Sequence[Any], sizes: np.ndarray) -> Self:
        rles = []
        for row, (value, size) in enumerate(zip(values, sizes.tolist(), strict=True)):
            if isinstance(value, list) and len(outline := outline_of(value)) and min(size):
                rles.append(rle_of(outline.clip(-2 * max(size), 2 * max(size)), size))
            elif (rle := checked_rle(value)) and rle["size"] == size:
                rles.append(rle)
            else:
                raise UnusableShape(
                    row, f"polygons, or COCO's RLE of the whole image, whose height and width are {size}"
                )
        return cls.of(rles)

    @classmethod
    def restored(cls, stored: np.ndarray, sizes: np.ndarray) -> Self:
        return cls(object_array(stored.tobytes().split(b"\n")), sizes)

    def stored(self) -> np.ndarray:
        return np.frombuffer(b"\n".join(self.counts), np.uint8)

    def rles(self) -> list[Rle]:
        return [
            {"size": size, "counts": own} for size, own in zip(self.sizes.tolist(), self.counts, strict=True)
        ]

    def as_array(self, size: tuple[int, int]) -> np.ndarray:
        masks = np.empty((len(self), *size), bool)
        for mask, rle in zip(masks, self.rles(), strict=True):
            mask[:] = bitmap_of(rle)
        return masks

    def to_json(self) -> dict[str, list[Any]]:
        return {"segmentation": list(map(for_json, self.rles()))}

    def drawn(self, image: Image.Image, labels: np.ndarray) -> Image.Image:
        return draw_masks(image, map(patch_of, self.rles()[::-1]), labels[::-1])

    def as_labels(self, editable: bool = False) -> Outlines:
        return Outlines.of(list(map(simplified if editable else traced_rle, self.rles())))

    def extents(self) -> np.ndarray:
        return coco.toBbox(self.rles())

    def boxes_and_areas(self) -> tuple[np.ndarray, np.ndarray]:
        return self.extents(), np.array([coco.area(rle) for rle in self.rles()], float)

    def similarity_to(self, others: Self, crowd: np.ndarray | None = None) -> np.ndarray:
        return coco.iou(
            self.rles(), others.rles(), [0] * len(others) if crowd is None else crowd.astype(np.uint8)
        )
