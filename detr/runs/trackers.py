"""Accelerate's trackers. A run that is resumed in its folder goes on as the same run in them."""

from contextlib import ExitStack
from typing import Any

from accelerate import Accelerator
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, TensorBoardTracker, get_available_trackers

from detr.config import Config
from detr.config.schema import values_of
from detr.errors import InputError, did_you_mean
from detr.io.events import log
from detr.runs.folder import RunFolder

_PROJECT = "relation-detr"


def check_trackers(names: list[str]) -> None:
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise InputError(
                f"train.trackers names {name}.{did_you_mean(name, LOGGER_TYPE_TO_CLASS)} "
                f"Choose from {', '.join(LOGGER_TYPE_TO_CLASS)}."
            )
        if name not in map(str, get_available_trackers()):
            raise InputError(
                f"train.trackers names {name}, which is not installed. Run `pip install {name}`."
            )


def trackers(names: list[str], folder: RunFolder, step: int) -> list[Any]:
    """For `Accelerator(log_with=…)`. TensorBoard is told to forget what a lost stretch wrote after `step`."""
    purge = step + 1 if step else None
    return [
        TensorBoardTracker("tensorboard", folder.path, purge_step=purge) if name == "tensorboard" else name
        for name in names
    ]


def start_trackers(
    accelerator: Accelerator, config: Config, folder: RunFolder, earlier: dict[str, str], stack: ExitStack
) -> dict[str, str]:
    """`earlier` and the result hold each tracker's own id for this run."""
    title, ids = folder.path.resolve().name, dict(earlier)
    if "mlflow" in ids and "mlflow" in config.train.trackers and not _mlflow_has(ids["mlflow"]):
        log.warning("MLflow no longer has its run %s, so it starts a new one.", ids.pop("mlflow"))
    options = {
        "wandb": {"name": title, "id": ids.get("wandb"), "resume": "allow"},
        "mlflow": {"run_name": title, "run_id": ids.get("mlflow")},
    }
    accelerator.init_trackers(_PROJECT, init_kwargs=options)
    for tracker in accelerator.trackers:
        stack.callback(tracker.finish)
        # TensorBoard would show the config as a run of its own, and MLflow refuses a value that has changed.
        if tracker.name != "tensorboard" and not (tracker.name == "mlflow" and "mlflow" in ids):
            tracker.store_init_configuration(values_of(config))
        if tracker.name == "wandb":
            ids["wandb"] = tracker.tracker.id
        elif tracker.name == "mlflow":
            ids["mlflow"] = tracker.tracker.info.run_id
    return ids


def _mlflow_has(run_id: str) -> bool:
    import mlflow

    try:
        return mlflow.get_run(run_id).info.lifecycle_stage == "active"
    except mlflow.MlflowException:
        return False
