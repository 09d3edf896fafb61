"""From a trained model to a checked ONNX graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import ModelProto, helper
from PIL import Image

from detr.deploy.graph import Feed, open_session
from detr.deploy.half import to_half
from detr.deploy.names import check_modules
from detr.deploy.optimization import optimize
from detr.deploy.portable import to_portable
from detr.deploy.raw import wrap
from detr.deploy.tracing import quietly, trace
from detr.deploy.verification import HALF_TOLERANCE, TOLERANCE, verify
from detr.errors import InputError, RunError
from detr.inference.onnx_backend import model_inputs
from detr.inference.onnx_metadata import IMAGES, RAW_IMAGE, SIZES, Metadata
from detr.io.events import log
from detr.media.resizing import resized
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import Resize
from detr.tasks import ShapeTask
from detr.weights.trained import TrainedModel

_MOST_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph


@dataclass(frozen=True)
class ExportOptions:
    resize: Resize
    size: tuple[int, int]  # of the input; if `resize` leaves that free, only that at which it is traced
    dynamic: bool = False  # whether the batch is free too
    fp16: bool = False
    portable: bool = False
    raw: bool = False


def export_model(model: TrainedModel, options: ExportOptions, pictures: Sequence[Image.Image]) -> ModelProto:
    """The graph, checked against PyTorch on `pictures`, or on drawn ones if there are none."""
    if sum(tensor.nbytes for tensor in model.module.state_dict().values()) > _MOST_BYTES:
        raise InputError(
            "The model has over 2 GB of weights, more than one ONNX file holds. Use a smaller one."
        )
    preprocessing = replace(model.preprocessing, resize=options.resize)
    examples = _examples(pictures or drawn_pictures(options.size), preprocessing, options)

    with _with_remedies(options), quietly():
        graph = optimize(trace(model, examples[0], preprocessing, options.dynamic, options.portable))
        if options.portable:
            graph = to_portable(graph)
    check_modules(graph.graph, model.module.float_only_modules)
    _declare_shapes(graph, options, model.module.tasks)
    if options.fp16:
        graph = to_half(graph, examples, model.module.float_only_modules)
    metadata = Metadata(
        settings=replace(model.settings, preprocessing=preprocessing),
        trained_sides=model.preprocessing.resize.sides,
        float_only=model.module.float_only_modules,
        precision="float16" if options.fp16 else "float32",
        raw=options.raw,
        tasks=model.module.tasks,
        lineage=model.lineage,
    )
    metadata.write_into(graph)

    with _with_remedies(options):
        difference = verify(graph, model, examples, HALF_TOLERANCE if options.fp16 else TOLERANCE)
    log.info(
        "Checked against PyTorch on %s%s: scores and boxes differ by %.1g.",
        f"{len(pictures)} of your images" if pictures else "drawn pictures (--data names real ones)",
        "" if preprocessing.size else ", at several heights and widths",
        difference,
    )
    if options.raw:
        graph = wrap(graph, metadata)
        open_session(graph).run(None, {RAW_IMAGE: np.asarray(drawn_pictures(options.size)[0])})
    onnx.checker.check_model(graph)
    return graph


@contextmanager
def _with_remedies(options: ExportOptions) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        remedies = [f"without --{flag}" for flag in ("dynamic", "fp16", "portable") if getattr(options, flag)]
        if not (options.resize.size or options.dynamic):
            remedies.append("with a fixed --size")
        remedy = f" Try {' or '.join(remedies)}." if remedies else ""
        raise RunError(f"{error}. No file was written.{remedy}") from error


def _examples(pictures: Sequence[Image.Image], steps: Preprocessing, options: ExportOptions) -> list[Feed]:
    """The first is traced. The others also give each free axis, and the valid sizes, another value."""
    (height, width), first, last = options.size, pictures[0], pictures[-1]
    batches = [[steps.pixels(picture)] for picture in pictures]
    larger = resized(first, (height + 69, width + 101))  # more cells on even the coarsest level
    smaller = resized(last, (height * 3 // 4, width * 2 // 3))
    if options.dynamic:
        batches.insert(0, [resized(first, options.size)] * 2)  # an axis that is traced at 1 stays 1
        batches.append([larger, smaller])
    elif not steps.size:
        batches = [[resized(first, options.size)], *batches, [larger], [resized(last, steps.resized(5, 3))]]
    elif not steps.stretch:
        batches.append([smaller])
    return [model_inputs(batch, steps) for batch in batches]


def drawn_pictures(size: tuple[int, int]) -> list[Image.Image]:
    """Patches of colour, coarse and fine."""
    rng = np.random.default_rng(0)
    patches = (rng.integers(256, size=(count, count, 3), dtype=np.uint8) for count in (5, 19))
    return [Image.fromarray(each).resize(size[::-1], Image.Resampling.NEAREST) for each in patches]


def _declare_shapes(graph: ModelProto, options: ExportOptions, tasks: Sequence[ShapeTask]) -> None:
    """The exporter's symbols have no meaning to a reader."""
    count = graph.graph.output[0].type.tensor_type.shape.dim[1].dim_value or "detections"
    batch, size = "batch" if options.dynamic else 1, options.resize.size
    sides = size or ("height", "width")
    shapes: dict[str, list] = {IMAGES: [batch, 3, *sides], SIZES: [batch, 2], "boxes": [batch, count, 4]}
    axes = {name: names for task in tasks for name, names in task.outputs.items()}
    for value in graph.graph.output[3:]:
        shapes[value.name] = [
            {"batch": batch, "detections": count}.get(name) or axis.dim_value or name
            for name, axis in zip(axes[value.name], value.type.tensor_type.shape.dim, strict=True)
        ]
    for value in (*graph.graph.input, *graph.graph.output):
        shape = shapes.get(value.name, [batch, count])
        value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))
