"""What a model finds of an object: its box, and perhaps further shapes. Each task is one folder."""

from collections.abc import Iterable

from detr.config import ModelConfig
from detr.tasks.boxes import Boxes
from detr.tasks.interface import ShapeTask, Task
from detr.tasks.keypoints import Keypoints
from detr.tasks.masks import Masks
from detr.tasks.rotated import Rotated

BOXES = Boxes()
SHAPE_TASKS: tuple[ShapeTask, ...] = (Masks(), Rotated(), Keypoints())


def tasks_of(config: ModelConfig, classes: int = 0) -> tuple[ShapeTask, ...]:
    """Beside boxes."""
    return tuple(task.as_in(config, classes).asked() for task in SHAPE_TASKS if getattr(config, task.name))


def tasks_named(names: Iterable[str]) -> tuple[ShapeTask, ...]:
    wanted = set(names)
    return tuple(task for task in SHAPE_TASKS if task.name in wanted)


__all__ = ["BOXES", "SHAPE_TASKS", "ShapeTask", "Task", "tasks_named", "tasks_of"]
