"""`detr.evaluate`. Scoring a results file does not import torch."""

import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detr.api.reviewing import suspects_in, write_suspect_images
from detr.api.split_detection import Detected, SplitDetection
from detr.api.unseen import History, unseen_images
from detr.config import DataConfig
from detr.config.loading import Overrides
from detr.data.datasets import chosen_classes
from detr.data.formats.python_dataset import MapStyleDataset
from detr.data.scored_split import (
    DatasetPaths,
    data_config,
    is_named,
    open_split,
    picture_reader,
    python_split,
)
from detr.data.writing.folder import refuse_occupied
from detr.data.writing.labels import writer_of
from detr.errors import InputError
from detr.evaluation.analysis import Evaluation, analyse, warn_of_missing_shapes
from detr.evaluation.comparison import Comparison
from detr.evaluation.metrics import COCO_CAP
from detr.evaluation.report import ReadPicture, write_class_table, write_page
from detr.evaluation.report.spreadsheet import SUSPECTS_FILE, write_counts, write_suspects
from detr.evaluation.results import ResultsFile, write_results
from detr.evaluation.suspects import Suspects
from detr.io.events import log, silenced
from detr.io.files import write_json
from detr.io.outputs import (
    CLASS_TABLE,
    COMPARISON,
    COUNTS,
    EVALUATION,
    REPORT_PAGE,
    RESULTS,
    SUSPECTS,
    check_outputs,
)
from detr.runs.folder import RunFolder
from detr.runtime.processes import refuse_unguarded_script
from detr.structures.identity import Lineage
from detr.structures.settings import Threshold
from detr.structures.split import Split
from detr.tasks import SHAPE_TASKS, ShapeTask, tasks_named

if TYPE_CHECKING:
    import torch

    from detr.inference.predictor import Predictor

_REPORT_FILES = {
    "report.html": REPORT_PAGE,
    "per_class.csv": CLASS_TABLE,
    "metrics.json": EVALUATION,
    SUSPECTS_FILE: SUSPECTS,
}


def evaluate(
    model: "str | Path | Predictor | Sequence[str | Path | Predictor] | None" = None,
    data: DatasetPaths | MapStyleDataset | None = None,
    *,
    results: str | Path | Sequence[str | Path] | None = None,
    split: str = "val",
    json: str | Path | None = None,
    output: str | Path | None = None,
    save_results: str | Path | None = None,
    counts: str | Path | None = None,
    suspects: str | Path | None = None,
    format: str = "coco",
    threshold: Threshold = None,
    max_detections: int | None = None,
    overrides: Overrides = (),
    processes: int = 1,
    batch_size: int | None = None,
    device: "str | torch.device | None" = None,
    backbone: str | None = None,
    tile: int | None = None,
    nms: float | None = None,
    precision: str = "auto",
    show: bool = True,
) -> Any:
    """Score `model`, or the COCO results file `results`, on a split of `data`.

    `model` is what `load` takes or returns. Without `data`, it must be of a run, whose own dataset is
    then read as the run read it. `data` may be a list of paths, or a map-style dataset. The other arguments are
    the options of `detr eval`; `show` logs its tables.

    The result is an `Evaluation`; or a `Comparison`, for a list of several models or results files.
    """
    refuse_unguarded_script()
    models, files = _listed(model), _listed(results)
    if bool(models) == bool(files):
        raise InputError("Name either a model or a results file: one of the two.")
    subjects = dict(zip(_distinct_names(models or files), models or files, strict=True))
    runs = [RunFolder.of(getattr(each, "file", each)) for each in models]
    if data is None and not (runs and runs[0]):
        raise InputError(
            f"Name a dataset with --data. It can be left out only for a run's folder, or for the weights in one, "
            f"and {(models or files)[0]} is neither."
        )
    if files and (tile is not None or nms is not None):
        raise InputError("--tile and --nms change how a model predicts. Leave them out with --results.")
    if precision != "auto" and not (models and all(isinstance(each, str | Path) for each in models)):
        raise InputError(
            "A precision is chosen when a model is loaded. Leave it out, or give it to detr.load."
        )
    for option, path in (("--save-results", save_results), ("--counts", counts), ("--suspects", suspects)):
        if path and len(subjects) > 1:
            raise InputError(
                f"{option} holds what one model finds. Evaluate each model by itself to save that."
            )
    for name, value in (
        ("max-detections", max_detections),
        ("processes", processes),
        ("batch-size", batch_size),
    ):
        if value is not None and value < 1:
            raise InputError(f"{name} is {value}. Give 1 or more.")
    outputs = _Outputs(list(subjects), json, output)
    main = os.environ.get("RANK", "0") == "0"  # under a launcher, every process comes through here

    with silenced(not main):
        check_outputs([*outputs.kinds.items(), (save_results, RESULTS), (counts, COUNTS)], files)
        if suspects and writer_of(format):
            if any(Path(suspects).resolve() in path.resolve().parents for path in outputs.kinds):
                raise InputError(
                    f"--suspects needs {suspects} for itself. Name another folder, such as one inside it."
                )
            refuse_occupied(Path(suspects))
        histories, stored = list(map(History.of, models)), [ResultsFile(Path(file)) for file in files]
        tasks = list({task.name: task for each in histories or stored for task in each.tasks}.values())
        history = histories[0] if models else None
        # Suspect images are written with all that their labels hold.
        config, whole = _open(
            history, data, split, overrides, SHAPE_TASKS if suspects else tasks, bool(models or suspects)
        )
        scored = whole.with_classes(chosen_classes(whole.classes, config.classes or None))
        if not scored.box_counts().any() and not save_results:
            raise InputError(
                f"The {scored.name} split has no boxes to score against. Choose another with --split, "
                "or save the detections with --save-results FILE."
            )

        if models:
            detected = SplitDetection(
                models=models,
                backbone=backbone,
                device=device,
                precision=precision,
                split=scored,
                batch_size=batch_size,
                workers=2 if config.workers is None else config.workers,
                limit=max_detections or COCO_CAP,
                tile=tile,
                nms=nms,
                threshold=threshold,
            ).run(processes)
        else:
            labels = whole.classes.labels_in(scored.classes)
            detected = [Detected(stored.pop(0).on(whole).relabelled(labels), None) for _ in files]
        if save_results and main:
            write_results(Path(save_results), scored, detected[0].table)
            log.info("Wrote %s detections to %s.", f"{len(detected[0].table):,}", save_results)

        for task in tasks_named(name for each in detected for name in each.table.by_task):
            warn_of_missing_shapes(scored, task)
        images, trained_on = unseen_images(scored, split, histories, of_a_run=data is None)
        scored = scored.select(images)
        evaluations = {
            name: analyse(
                scored,
                each.table.on_images(images),
                max_detections=max_detections,
                model=each.model,
                threshold=threshold,
            )
            for name, each in zip(subjects, detected, strict=True)
        }
        outcome = Comparison(evaluations) if len(evaluations) > 1 else next(iter(evaluations.values()))
        if show:
            outcome.show()
        if trained_on:  # after the figures, where it is read
            log.warning(
                "A model has trained on %d of these %d images, so the figures are too good.",
                trained_on,
                len(scored),
            )
    if main and counts and isinstance(outcome, Evaluation):
        write_counts(Path(counts), outcome)
        log.info("Wrote %s.", counts)
    if main:
        titles = [
            f"{_name(subject)} on {' + '.join(map(_name, config.roots))}" for subject in subjects.values()
        ]
        suspects_of = cache(partial(suspects_in, is_learnt=trained_on > 0, device=device))
        pictures = picture_reader(scored, config if files and not scored.pictures else None)
        outputs.write(outcome, titles, pictures, suspects_of)
        if suspects and isinstance(outcome, Evaluation):
            write_suspect_images(whole.select(images), scored, suspects_of(outcome), Path(suspects), format)
    return outcome


class _Outputs:
    """The files of `--json` and `--output`. In a comparison, each model's report has a folder of its own."""

    def __init__(self, names: list[str], json: str | Path | None, folder: str | Path | None) -> None:
        self._figures = {Path(json)} if json else set()
        self._reports = [Path(folder)] if folder else []
        if folder and len(names) > 1:
            self._figures.add(Path(folder, "comparison.json"))
            self._reports = [Path(folder, f"model-{number}") for number in range(1, len(names) + 1)]
        self.kinds = dict.fromkeys(self._figures, COMPARISON if len(names) > 1 else EVALUATION) | {
            report / name: kind for report in self._reports for name, kind in _REPORT_FILES.items()
        }

    def write(
        self,
        outcome: Evaluation | Comparison,
        titles: list[str],
        pictures: ReadPicture,
        suspects_of: Callable[[Evaluation], Suspects],
    ) -> None:
        for path in self._figures:
            write_json(path, outcome.to_dict())
        evaluations = outcome.evaluations.values() if isinstance(outcome, Comparison) else [outcome]
        for folder, evaluation, title in zip(self._reports, evaluations, titles, strict=False):
            page, class_table, figures, suspects = (folder / name for name in _REPORT_FILES)
            write_json(figures, evaluation.to_dict())
            if evaluation.causes:
                write_class_table(class_table, evaluation.metrics)
                write_suspects(
                    suspects, evaluation.split.classes, list(evaluation.split.files), suspects_of(evaluation)
                )
                write_page(page, evaluation, suspects_of(evaluation), title, pictures)
                log.info("Open %s in a browser for the report.", page)


def _open(
    history: History | None,
    data: Any,
    split: str,
    overrides: Overrides,
    tasks: Sequence[ShapeTask],
    needs_images: bool,
) -> tuple[DataConfig, Split]:
    """`history` is the first model's; None for results files."""
    if data is not None and not is_named(data):
        config = data_config(type(data).__name__, overrides)
        return config, python_split(data, config, split)
    config = data_config(
        history.run.read_config().data if history and history.run and data is None else data, overrides
    )
    lineage = history.lineage if history else Lineage()
    return config, open_split(config, split, needs_images, lineage, of_a_run=data is None, tasks=tasks)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _distinct_names(subjects: Sequence[Any]) -> list[str]:
    """As short as tells them apart."""
    paths = [Path(str(getattr(each, "file", each) or "model").partition("?")[0]) for each in subjects]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = ["/".join(path.parts[-depth:]) or "." for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path.name} ({number})" for number, path in enumerate(paths, 1)]


def _name(subject: object) -> str:
    """Without the folders above, or a URL's query: a report gets passed around."""
    if not isinstance(subject, str | Path):
        return "A model"
    return (
        Path(subject).resolve().name if Path(subject).exists() else Path(str(subject).partition("?")[0]).name
    )
