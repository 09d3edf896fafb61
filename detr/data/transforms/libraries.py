"""Transforms from torchvision, from albumentations and from the user, as steps of a preset."""

import os
import random
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image

from detr.data.importing import import_callable
from detr.data.transforms.sample import Sample
from detr.errors import InputError, did_you_mean, first_line

_NOT_PICTURES = ("Normalize", "ToFloat", "FromFloat", "ToTensorV2", "ToTensor3D", "Lambda")


@dataclass(frozen=True)
class Torchvision:
    """A `torchvision.transforms.v2` transform. It draws from torch's generator, seeded for each sample."""

    transform: Any

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        from torchvision.tv_tensors import BoundingBoxes, Mask

        corners = torch.from_numpy(sample.boxes)
        boxes = BoundingBoxes(corners, format="XYXY", canvas_size=sample.size, clamping_mode=None)
        given = {"boxes": boxes, "labels": torch.tensor(sample.labels)}
        if sample.by_task:
            # With each object's row for its label, since SanitizeBoundingBoxes may drop some.
            given |= {"labels": torch.arange(len(sample)), "masks": Mask(_pixel_numbers(sample))}
        try:
            image, target = self.transform(sample.image, given)
        except (ValueError, IndexError) as error:
            if not sample.by_task:
                raise
            raise InputError(
                f"{self.transform} failed ({first_line(error)}). For shapes it is also given one mask. For that, "
                "give a colour as fill={tv_tensors.Mask: 0, 'others': colour}; and SanitizeBoundingBoxes needs "
                "a later torchvision than 0.24."
            ) from error
        moved, labels = target["boxes"].numpy(), target["labels"].numpy()
        if sample.by_task:
            sample = sample[labels]
            labels = sample.labels
            if target["masks"] is not given["masks"]:
                sample = _warped(sample, moved, target["masks"].numpy())
        return _checked(replace(sample, image=image, boxes=moved, labels=labels), self.transform)


class Albumentations:
    """Transforms given as `{"name": ..., argument: value}`. `OneOf` takes a list of them as `transforms`."""

    def __init__(self, specifications: list[dict[str, Any]]) -> None:
        self._specifications = specifications
        self.moves_boxes = bool(self._compose.processors)  # also shows mistakes before any worker starts

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compose"}

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if torch.utils.data.get_worker_info():
            import cv2

            cv2.setNumThreads(0)  # each worker has one core
        # Its own seeding gives every transform, and every worker, the same draws.
        self._compose.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        boxes = {"bboxes": sample.boxes, "rows": np.arange(len(sample.boxes))} if self.moves_boxes else {}
        if self.moves_boxes and sample.by_task:
            boxes["mask"] = _pixel_numbers(sample)
        try:
            result = self._compose(image=np.array(sample.image), **boxes)
        except Exception as error:
            raise InputError(f"albumentations failed: {error} Correct data.albumentations.") from error
        image = Image.fromarray(result["image"]).convert("RGB")
        if not self.moves_boxes:
            return replace(sample, image=image)
        kept = sample[np.asarray(result["rows"], np.int64)]
        moved = np.asarray(result["bboxes"], float).reshape(-1, 4)
        kept = _warped(kept, moved, result["mask"]) if "mask" in boxes else kept
        return replace(kept, image=image, boxes=moved).clipped()

    @cached_property
    def _compose(self) -> Any:
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it goes online
        import albumentations

        steps = [_build(albumentations, specification) for specification in self._specifications]
        boxes = albumentations.BboxParams(
            "pascal_voc", ["rows"], min_width=0.5, min_height=0.5, clip=True, filter_invalid_bboxes=True
        )
        return albumentations.Compose(steps, boxes if _any_geometric(albumentations, steps) else None)


def _build(library: ModuleType, specification: Any) -> Any:
    if not isinstance(specification, dict) or not isinstance(specification.get("name"), str):
        raise InputError(
            f"data.albumentations needs entries such as {{name: Blur, p: 0.2}}, not {specification}."
        )
    arguments = dict(specification)
    name = arguments.pop("name")
    if name in _NOT_PICTURES:
        raise InputError(
            f"Remove {name} from data.albumentations: images are normalised later, on the device."
        )
    bases = (library.BasicTransform, library.BaseCompose)
    known = {
        key: kind for key, kind in vars(library).items() if isinstance(kind, type) and issubclass(kind, bases)
    }
    if name not in known:
        raise InputError(
            f"data.albumentations names {name}, which is no transform.{did_you_mean(name, known)}"
        )
    if isinstance(arguments.get("transforms"), list):
        arguments["transforms"] = [_build(library, inner) for inner in arguments["transforms"]]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Argument")  # an unknown one would only be dropped
            return known[name](**arguments)
    except (TypeError, ValueError, UserWarning) as error:
        raise InputError(f"Correct {name} in data.albumentations: {error}") from error


def _any_geometric(library: ModuleType, steps: list[Any]) -> bool:
    return any(
        _any_geometric(library, step.transforms)
        if isinstance(step, library.BaseCompose)
        else not isinstance(step, library.ImageOnlyTransform)
        for step in steps
    )


class UserTransform:
    """The user's `(sample, rng) -> sample` or torchvision transform. Only its path travels to a worker."""

    def __init__(self, path: str) -> None:
        self._path = path
        _ = self._step

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path}

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        changed = self._step(sample, rng)
        is_own = not isinstance(self._step, Torchvision) and isinstance(changed, Sample)
        if is_own and (task := _left_behind(sample, changed)):
            raise InputError(
                f"The transform {self._path} leaves the shapes behind. With model.{task}, move the objects with "
                "sample.moved, and choose among them with sample[rows]."
            )
        return _checked(changed, self._path)

    @cached_property
    def _step(self) -> Any:
        step = import_callable(self._path, "data.transforms")
        return Torchvision(step) if isinstance(step, torch.nn.Module) else step


def _pixel_numbers(sample: Sample) -> np.ndarray:
    """One mask that will say where each pixel came from, so that memory does not grow with the objects.

    It counts from 1, since libraries fill a mask with 0.
    """
    height, width = sample.size
    return np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width)


def _warped(before: Sample, boxes: np.ndarray, numbers: np.ndarray) -> Sample:
    """`before` has a row for each of the new `boxes`, and `numbers` is what became of its `_pixel_numbers`."""
    sources = np.stack(np.divmod(numbers - 1, before.image.width))
    return before.map_shapes(lambda shapes: shapes.warped(before.boxes, boxes, sources))


def _left_behind(before: Sample, after: Sample) -> str | None:
    """A task whose shapes no longer go with their boxes."""
    for task, earlier in before.by_task.items():
        shapes = after.by_task.get(task)
        if shapes is None or not len(shapes) == len(after.labels) == len(after.boxes):
            return task
        if not shapes.has_followed(np.asarray(after.boxes), earlier, before.boxes):
            return task
    return None


def _checked(sample: Any, maker: object) -> Sample:
    if isinstance(sample, Sample) and isinstance(sample.image, Image.Image):
        boxes, labels = np.asarray(sample.boxes, float), np.asarray(sample.labels, np.int64)
        if boxes.shape == (len(labels), 4) or boxes.size == labels.size == 0:
            image = sample.image if sample.image.mode == "RGB" else sample.image.convert("RGB")
            return replace(sample, image=image, boxes=boxes.reshape(-1, 4), labels=labels).clipped()
    raise InputError(
        f"The transform {maker} must return a Sample with a Pillow image, and a label for each box."
    )
