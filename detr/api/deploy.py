"""`detr.export`, `detr.quantize` and `detr.calibration_loader`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from detr.config.loading import Overrides
from detr.data.calibration_images import any_images, divide_images, scored_images
from detr.data.scored_split import data_config
from detr.deploy.calibration import CalibrationLoader, Form, loader_for, model_view
from detr.deploy.export import ExportOptions, export_model
from detr.deploy.input_size import export_resize, usual_size, view_sizes
from detr.deploy.latency import dearest_picture, latency_of_file
from detr.deploy.quantization import SEARCH_IMAGES, Quantization, quantize_model
from detr.deploy.scoring import Scorer
from detr.errors import InputError, RunError
from detr.inference.onnx_backend import OnnxBackend
from detr.inference.onnx_file import read_export, takes_batches
from detr.inference.torch_backend import TorchBackend
from detr.io.events import log
from detr.io.files import replacing, write_json
from detr.io.outputs import FLOAT_EXPORT, INT8_EXPORT, QUANTIZATION, check_outputs
from detr.structures.resize import Stretch
from detr.structures.settings import Threshold
from detr.structures.split import Split
from detr.structures.tiling import InputScale
from detr.weights.sources import load_model
from detr.weights.trained import TrainedModel

_SMALLEST_SIDE, _LARGEST_SIDE = 32, 8192
_CHECKED_IMAGES, _IMAGES_FOR_SIZE, _IMAGES_FOR_COST = 4, 100, 50
_MUCH_STRETCH = 1.1


def export(
    model: str | Path,
    output: str | Path,
    *,
    size: Sequence[int] | None = None,
    keep_aspect: bool = False,
    dynamic: bool = False,
    fp16: bool = False,
    portable: bool = False,
    raw: bool = False,
    data: str | Path | None = None,
    backbone: str | None = None,
    overrides: Overrides = (),
    stretch: bool = False,
    threshold: Threshold = None,
) -> Path:
    """Write `model` as one ONNX file, once that has been checked against PyTorch, and return its path.

    The other arguments are the options of `detr export`. `size` is (height, width), and `overrides` is `--set`.
    """
    if size is not None and not (
        isinstance(size, Sequence)
        and len(size) == 2
        and all(isinstance(side, int) and _SMALLEST_SIDE <= side <= _LARGEST_SIDE for side in size)
    ):
        raise InputError(
            f"The size is {size}. Give a height and a width from {_SMALLEST_SIDE} to {_LARGEST_SIDE}, "
            "such as 512 640."
        )
    if raw and portable:
        raise InputError("--raw needs operators that --portable leaves out. Choose one of them.")
    if stretch and (keep_aspect or dynamic):
        other = "--dynamic" if dynamic else "--keep-aspect"
        raise InputError(f"--stretch changes a picture's shape, and {other} keeps it. Choose one of them.")
    path = _onnx_path(output)
    check_outputs([(path, FLOAT_EXPORT)], [model])
    if overrides and data is None:
        raise InputError("--set says how to read a dataset. Name one with --data, or leave it out.")
    count = _IMAGES_FOR_SIZE if keep_aspect or stretch or portable else _CHECKED_IMAGES
    images = None if data is None else any_images(data_config(data, overrides), count)
    trained = load_model(model, backbone=backbone).with_thresholds(threshold)
    if trained.preprocessing.size and dynamic:
        raise InputError(
            "This model was trained at one size, and resizes every image to it. Leave out --dynamic."
        )
    given, rule = (size[0], size[1]) if size else None, trained.preprocessing.resize
    if not dynamic:
        rule = export_resize(
            trained.settings, images, given, fixed=portable, keep_aspect=keep_aspect, stretch=stretch
        )
    height, width = rule.size or given or usual_size(trained.settings, None)
    if rule.size:
        fit = "stretched to" if isinstance(rule, Stretch) else "fitted into"
        log.info("Exporting for pictures %s a height of %d and a width of %d.", fit, height, width)
    else:
        log.info("Exporting for pictures of any shape, which can take a few minutes.")
    tiling, contrast = trained.settings.tiling, trained.preprocessing.contrast
    checked = min(len(images or ()), _CHECKED_IMAGES)
    pictures = [model_view(images, image, tiling, contrast) for image in range(checked)] if images else []
    options = ExportOptions(rule, (height, width), dynamic=dynamic, fp16=fp16, portable=portable, raw=raw)
    graph = export_model(trained, options, pictures)
    write_export(path, graph.SerializeToString())
    if not fp16:  # which is for a GPU
        picture = (
            dearest_picture(images, InputScale(rule, tiling.side if tiling else None)) if images else None
        )
        log.info("Latency: %s.", latency_of_file(graph, picture))
    if data is not None and images and stretch and not trained.preprocessing.stretch:
        shapes = view_sizes(trained.settings, images)
        stretching = np.abs(np.log(shapes[:, 0] / shapes[:, 1] * width / height))
        if count := int((stretching > math.log(_MUCH_STRETCH)).sum()):
            log.info("%d of %d images tried have another shape, and are stretched.", count, len(images))
            _report_stretching(trained, path, scored_images(data_config(data, overrides), _IMAGES_FOR_COST))
    if not raw and (tiling or trained.settings.nms is not None):
        log.warning(
            "This model predicts with %s, outside the graph. `detr predict` follows the file's metadata. "
            "For your own app, export with --raw, which does it all in the graph.",
            f"tiles of {tiling.side} pixels" if tiling else "NMS",
        )
    return path


def quantize(
    model: str | Path,
    data: str | Path,
    output: str | Path,
    *,
    max_ap_drop: float = 1.0,
    symmetric: bool = False,
    split: str = "val",
    calibration_images: int = 32,
    json: str | Path | None = None,
    overrides: Overrides = (),
) -> Quantization:
    """Write the export `model` in int8, and return what that costs and gains.

    If more than `max_ap_drop` points are lost whatever is tried, this raises RunError and writes no model.
    The other arguments are the options of `detr quantize`; `overrides` is `--set`.
    """
    if not 0 <= max_ap_drop < math.inf:
        raise InputError(f"--max-ap-drop is {max_ap_drop:g}. Give 0 or more points of AP, such as 1.")
    _check_count("--calibration-images", calibration_images)
    source, path = Path(model).expanduser(), _onnx_path(output)
    check_outputs([(path, INT8_EXPORT), (json, QUANTIZATION)], [source])
    graph, metadata = read_export(source)
    if metadata.precision != "float32":
        raise InputError(f"{source} is in {metadata.precision} already. Name an export made without --fp16.")
    images = divide_images(
        data_config(data, overrides),
        split,
        calibration_images + SEARCH_IMAGES,
        metadata.lineage,
        metadata.tasks,
    )

    content, result = quantize_model(graph, metadata, images, calibration_images, max_ap_drop, symmetric)
    result.show()
    if json:
        write_json(Path(json), result.to_dict())
    if not result.within_limit:
        raise RunError(
            f"The most exact int8 model tried loses {result.loss:.2f} points; the limit is {max_ap_drop:g}. "
            f"{path} was not written. Raise --max-ap-drop, give more images, or export with --fp16."
        )
    write_export(path, content)
    if symmetric:
        log.info("This form is for TensorRT, but has not been run there: the figures are ONNX Runtime's.")
    return result


def calibration_loader(
    model: str | Path,
    data: str | Path,
    *,
    images: int = 32,
    batch_size: int = 1,
    form: Form = "tensor",
    overrides: Overrides = (),
) -> CalibrationLoader:
    """Batches of one shape, preprocessed as the export `model` wants them, for any quantizer.

    data: a folder of photos of any sizes, or a dataset, whose validation images are left alone.
    images: the most to use. A last, short batch is dropped.
    form: each batch is a `tensor`, a `tuple` of all inputs, or a dict by input name of tensors (`named`)
        or of arrays (`numpy`).
    overrides: the `data.*` keys by which the dataset is read.
    """
    if form not in get_args(Form):
        raise InputError(f"form cannot be {form!r}. Give one of: {', '.join(get_args(Form))}.")
    _check_count("images", images)
    _check_count("batch_size", batch_size)
    graph, metadata = read_export(Path(model).expanduser())
    settings, steps = metadata.settings, metadata.settings.preprocessing
    if metadata.raw:
        raise InputError(f"{model} takes pictures as they are. Use `detr quantize`, or export without --raw.")
    if form == "tensor" and not steps.stretch:
        raise InputError(
            f"{model} takes images and sizes, and a tensor is only one. Give form tuple or named, "
            "or export with --stretch."
        )
    if batch_size > 1 and not takes_batches(graph):
        raise InputError(f"{model} takes one image at a time. Give batch_size 1, or export with --dynamic.")
    split = any_images(data_config(data, overrides), images)
    if len(split) < batch_size:
        raise InputError(f"A batch of {batch_size} needs more than {len(split)} images. Lower batch_size.")
    return loader_for(settings, split, batch_size, form)


def _check_count(name: str, value: int) -> None:
    if value < 1:
        raise InputError(f"{name} is {value}. Give 1 or more.")


def _report_stretching(trained: TrainedModel, export: Path, split: Split) -> None:
    labelled = bool(split.box_counts().any() and max(trained.classes.labels_in(split.classes)) >= 0)
    scorer = Scorer(TorchBackend(trained), split, labelled)
    own, stretched = 100 * scorer.baseline["boxes"], 100 * scorer.score(OnnxBackend(export))["boxes"]
    measure = "AP" if labelled else "Agreement with the model"
    figures = f"{measure} on {len(split)} images goes from {own:.1f} to {stretched:.1f}"
    if own - stretched > 1:
        log.warning(
            "Stretching costs %.1f points: %s. Leave out --stretch to lose none.", own - stretched, figures
        )
    else:
        log.info("Stretching costs at most a point: %s.", figures)


def _onnx_path(output: str | Path) -> Path:
    path = Path(output).expanduser()
    if path.suffix.lower() != ".onnx" or (path.exists() and not path.is_file()):
        raise InputError(f"Cannot write a model to {path}. Name a file that ends in .onnx.")
    return path


def write_export(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise RunError(f"{path} could not be written ({error.strerror}). Is the disk full?") from error
    log.info("Wrote %s (%.1f MB).", path, len(content) / 1e6)
