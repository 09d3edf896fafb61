"""What a picture costs on one core: in an exported file, and in the export that a model would have."""

import io
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch
from onnx import ModelProto

from detr.deploy.export import drawn_pictures
from detr.deploy.graph import Feed, open_session
from detr.deploy.raw import wrap
from detr.deploy.rewrites import Rewrites
from detr.deploy.tracing import OPSET, Traced, quietly
from detr.errors import RunError, first_line
from detr.inference.onnx_backend import model_inputs
from detr.inference.onnx_metadata import RAW_IMAGE, Metadata, output_names
from detr.inference.predictor import Predictor
from detr.structures.settings import InferenceSettings
from detr.structures.split import Split
from detr.structures.tiling import InputScale
from detr.weights.trained import TrainedModel

_ROUNDS, _SECONDS_A_ROUND = 3, 0.15  # Windows counts a thread's time in steps of 16 ms
_SLOW = 2.0  # seconds, after which no further round begins
_FULL_HD = 1920 * 1080
_FREE_SHAPES = 1.05  # what an export loses by taking pictures of any shape


@dataclass(frozen=True)
class Latency:
    ms: float
    size: tuple[int, int]  # the picture's height and width
    passes: int = 1  # of the model: more with tiles

    def __str__(self) -> str:
        height, width = self.size
        passes = f", in {self.passes} passes" if self.passes > 1 else ""
        return f"{self.ms:,.{1 if self.ms < 100 else 0}f} ms on one core, for a picture of {width}x{height}{passes}"


def full_input(settings: InferenceSettings) -> tuple[int, int]:
    """The picture that fills the model's input, or one tile."""
    if settings.tiling:
        return settings.tiling.side, settings.tiling.side
    return settings.preprocessing.size or settings.preprocessing.resize.sides


def dearest_picture(split: Split, scale: InputScale) -> tuple[int, int]:
    """The size of the image that costs most. One that is seen in a single pass counts as no larger than a video's
    frame, since any app can shrink a photo much faster than ONNX Runtime does."""
    sizes = np.unique(split.sizes, axis=0).tolist()
    height, width = max(sizes, key=lambda size: math.prod(scale(*size)) + math.prod(size) / 8)
    shrunk = 1 if scale.tile else min(1, math.sqrt(_FULL_HD / (height * width)))
    return round(height * shrunk), round(width * shrunk)


def latency_in_python(predictor: Predictor, size: tuple[int, int] | None = None) -> float:
    """Milliseconds of `predict`, on its own device and with all threads."""
    picture, times = drawn_pictures(size or full_input(predictor.settings))[-1], list[float]()
    while len(times) < 2 or (len(times) <= _ROUNDS and sum(times) < _SLOW):
        started = time.perf_counter()
        predictor.predict(picture, threshold=1)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times[1:]))


def latency_of_file(graph: ModelProto, size: tuple[int, int] | None = None) -> Latency:
    """A raw graph is timed with all that it does to a picture of `size`; any other on its inputs for that."""
    metadata = Metadata.of(graph, "The export")
    settings = metadata.settings
    size = size or full_input(settings)
    passes = _passes(settings, size)
    if metadata.raw:
        return Latency(one_core_ms(graph, {RAW_IMAGE: np.asarray(drawn_pictures(size)[-1])}), size, passes)
    return Latency(passes * one_core_ms(graph, _inputs(settings, size)), size, passes)


def latency_as_export(model: TrainedModel, size: tuple[int, int] | None = None) -> Latency:
    """Of the file that `detr export --raw` would write, as an estimate. The weights do not matter.

    That export takes a minute. This records the model's operators on one input, which takes a second or two, and
    gives a graph that is only fit for timing.
    """
    settings, tasks = model.settings, model.module.tasks
    size = size or full_input(settings)
    inputs, names, file = _inputs(settings, size), output_names(tasks), io.BytesIO()
    # Thresholds that nothing reaches, or a model with random weights would be timed on suppressing its noise.
    quiet = replace(settings, threshold=1.0, class_thresholds={}, tiling=None)
    metadata = Metadata(quiet, settings.preprocessing.resize.sides, float_only=(), raw=True, tasks=tasks)
    passes = _passes(settings, size)
    try:
        with quietly(), torch.no_grad():
            torch.onnx.export(
                Traced(model, _WithFixedShapes(portable=False)).eval(),
                tuple(map(torch.from_numpy, inputs.values())),
                file,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=names,
                opset_version=OPSET,
                dynamo=False,
            )
        graph = onnx.load_from_string(file.getvalue())
        metadata.write_into(graph)
        ms = passes * latency_of_file(wrap(graph, metadata), _view(settings, size)).ms
    except Exception as error:  # a backbone may use any operator, and exporter and runtime raise many kinds
        raise RunError(f"The model cannot be timed as an export ({first_line(error)}).") from error
    return Latency(ms if settings.preprocessing.size else _FREE_SHAPES * ms, size, passes)


class _WithFixedShapes(Rewrites):
    """The recorder gives a shape as tensors, where the models expect numbers."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        if func is torch.div:  # its rewrite is for the other exporter
            return func(*args, **(kwargs or {}))
        result = super().__torch_function__(func, types, args, kwargs)
        if isinstance(result, torch.Size):
            return tuple(map(int, result))
        return int(result) if func is torch.Tensor.size else result


def _passes(settings: InferenceSettings, size: tuple[int, int]) -> int:
    return len(settings.tiling.windows(*size)) if settings.tiling else 1


def _view(settings: InferenceSettings, size: tuple[int, int]) -> tuple[int, int]:
    """The size of what one pass sees."""
    side = settings.tiling.side if settings.tiling else max(size)
    return min(size[0], side), min(size[1], side)


def _inputs(settings: InferenceSettings, size: tuple[int, int]) -> Feed:
    steps = settings.preprocessing
    return model_inputs([steps.pixels(drawn_pictures(_view(settings, size))[-1])], steps)


def one_core_ms(graph: ModelProto, feed: Feed) -> float:
    """By the thread's own time, which does not count what other jobs take of the core."""
    session = open_session(graph, threads=1)
    session.run(None, feed)
    rounds: list[float] = []
    while len(rounds) < _ROUNDS and sum(rounds) < _SLOW:
        started, runs = time.thread_time(), 0
        while (seconds := time.thread_time() - started) < _SECONDS_A_ROUND:
            session.run(None, feed)
            runs += 1
        rounds.append(seconds / runs)
    return 1000 * float(np.median(rounds))
