"""`detr.thresholds`: a copy of a model, with thresholds that meet a target."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from detr.api.deploy import export, write_export
from detr.api.evaluation import evaluate
from detr.api.inference import load
from detr.config.loading import Overrides
from detr.data.scored_split import DatasetPaths
from detr.deploy.raw import wrap
from detr.errors import InputError
from detr.evaluation.metrics import points
from detr.evaluation.targets import Choice, Target, choose_for, fewest_for
from detr.inference.onnx_file import read_export
from detr.io.events import log, show_table
from detr.io.files import write_json
from detr.io.outputs import FLOAT_EXPORT, INT8_EXPORT, THRESHOLDS, Kind, check_outputs
from detr.runs.folder import RunFolder
from detr.weights.file import read_header, save_weights
from detr.weights.locating import locate
from detr.weights.sources import is_our_weights, load_model


def thresholds(
    model: str | Path,
    output: str | Path,
    *,
    min_precision: float | None = None,
    min_recall: float | None = None,
    counts: bool = False,
    data: DatasetPaths | None = None,
    split: str = "val",
    json: str | Path | None = None,
    overrides: Overrides = (),
    batch_size: int | None = None,
    **loading: Any,
) -> dict[str, Choice]:
    """Write `model` to `output` with a new threshold for each class, and return how each does on `split`.

    min_precision: the most recall at this precision. `min_recall` is the reverse.
    counts: the least error in the number of objects on an image.
    The others are as for `evaluate`, and `loading` as for `load`.
    """
    target, source, path = (
        _target(min_precision, min_recall, counts),
        locate(model),
        Path(output).expanduser(),
    )
    check_outputs([(path, _kind(source, path)), (json, THRESHOLDS)], [source])
    if data is None and not RunFolder.of(source):
        raise InputError(f"{model} is not of a run, so name a dataset with --data.")
    predictor = load(source, **loading)
    evaluation = evaluate(
        predictor, data, split=split, overrides=overrides, batch_size=batch_size, show=False
    )
    classes, labels = predictor.classes, evaluation.split.classes.labels_in(predictor.classes)
    found = choose_for(evaluation.matches, target, evaluation.confusion.thresholds).values()
    choices = {classes.names[label]: each for label, each in zip(labels, found, strict=True) if label >= 0}
    _show(choices, target, f"On the {len(evaluation.split):,} images of {evaluation.split.name}")
    if others := [name for name in classes.names if name and not (name in choices and choices[name].boxes)]:
        log.warning("With no boxes in the split, these keep their thresholds: %s.", ", ".join(others))

    _write(source, path, {name: each.threshold for name, each in choices.items()}, loading.get("backbone"))
    if json:
        write_json(Path(json), {"per_class": {name: asdict(each) for name, each in choices.items()}})
    return choices


def _target(precision: float | None, recall: float | None, counts: bool) -> Target:
    if (precision is not None) + (recall is not None) + counts != 1:
        raise InputError("Give one of --min-precision, --min-recall and --counts.")
    if counts:
        return Target("counts")
    target = Target("precision", precision) if precision is not None else Target("recall", recall or 0)
    if not 0 < target.least < 1:
        raise InputError(
            f"--min-{target.kind} is {target.least:g}. Give a number between 0 and 1, such as 0.9."
        )
    return target


def _kind(source: Path, path: Path) -> Kind:
    """What `path` may replace. Weights cannot be made again, so only the same ones."""
    is_export, suffix = source.suffix.lower() == ".onnx", path.suffix.lower()
    if suffix == ".onnx":
        return INT8_EXPORT if is_export and INT8_EXPORT.describes(source) else FLOAT_EXPORT
    if is_export or suffix != ".safetensors":
        endings = ".onnx, as the model does" if is_export else ".safetensors or .onnx"
        raise InputError(f"Cannot write the model to {path}. Name a file that ends in {endings}.")
    checksum = (read_header(source).get("checksums") or {}).get("model") if is_our_weights(source) else None
    # The second checksum is that of no tensors, so a checkpoint is never replaced.
    return Kind(
        "the same weights", rf"\"checksums\": {{\"model\": \"{checksum}\", \"training\": \"00000000".encode()
    )


def _write(source: Path, path: Path, by_class: dict[str, float], backbone: str | None) -> None:
    if source.suffix.lower() == ".onnx":
        graph, metadata = read_export(source)
        metadata = replace(metadata, settings=metadata.settings.with_thresholds(by_class))
        metadata.write_into(graph)
        write_export(path, (wrap(graph, metadata) if metadata.raw else graph).SerializeToString())
    elif path.suffix.lower() == ".onnx":
        export(source, path, threshold=by_class, backbone=backbone)
    else:
        save_weights(load_model(source, backbone=backbone).with_thresholds(by_class), path)
        log.info("Wrote %s.", path)


def _show(choices: dict[str, Choice], target: Target, where: str) -> None:
    def with_interval(value: float | None, ends: tuple[float, float]) -> str:
        return "-" if value is None else f"{points(value)} ({' to '.join(map(points, ends))})"

    scored = {name: each for name, each in choices.items() if each.boxes}
    rows = [
        [
            *(name, f"{each.boxes:,}", f"{each.threshold:.3f}"),
            with_interval(each.precision, each.precision_interval),
            with_interval(each.recall, each.recall_interval),
            *(f"{each.mean_error:.2f}", f"{each.bias:+.2f}", "met" if each.reached else "NOT met"),
        ]
        for name, each in scored.items()
    ]
    headings = ("class", "boxes", "threshold", "precision", "recall", "count error", "bias", "target")
    show_table(headings, rows, f"{where}, at IoU 0.5 and with 95% intervals")
    for name, each in scored.items():
        if each.reached:
            continue
        if not each.recall:
            log.warning("No %s is found, so that class keeps its threshold. Train on more of them.", name)
            continue
        lowest = (each.precision_interval if target.kind == "precision" else each.recall_interval)[0]
        needed = fewest_for(target.least)
        remedy = (
            f"That takes at least {needed:,} of them in the split, so label more."
            if each.boxes < needed
            else "Lower the target, validate on more images, or improve the model."
        )
        log.warning(
            "%s cannot be shown to reach a %s of %s, and gets the threshold that assures the most: %s. %s",
            *(name, target.kind, points(target.least), points(lowest), remedy),
        )
