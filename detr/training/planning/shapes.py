"""What the labels' further shapes decide about a run."""

from detr.config import Config, load_config
from detr.config.schema import values_of
from detr.data.splitting.pool import Pool
from detr.errors import InputError
from detr.io.events import log
from detr.structures.split import Split
from detr.tasks import tasks_named, tasks_of
from detr.training.planning.auto import Choices, choose_flip


def as_taught(config: Config, train: Split, is_resumed: bool = False) -> tuple[Config, Split]:
    for task in tasks_of(config.model):
        keys = task.model_keys(train)
        if is_resumed and any(values_of(config)[key] != value for key, value in keys.items()):
            raise InputError(
                f"The labels have other {task.label}s than this run began with. Restore them, or start a new run "
                "with train.init_from."
            )
        config, (train,) = load_config(config, keys), task.unified([train])
    return config, train


def choose_augmentation(choices: Choices, train: Split) -> Choices:
    choices = choose_flip(choices, train)
    for task in tasks_of(choices.config.model) if choices.config.data.preset != "basic" else ():
        choices = choices.choose(*task.augmentation(train))
    return choices


def name_unused_shapes(pool: Pool, choices: Choices) -> None:
    """Outlines often come with boxes unasked. Nobody labels the others without wanting them."""
    for task in tasks_named(pool.stated):
        key = f"model.{task.name}"
        if task.decides and choices.leaves_open(key) and not values_of(choices.config)[key]:
            log.warning(
                "The labels have %ss, which this run does not use. %s=true learns them.", task.label, key
            )
