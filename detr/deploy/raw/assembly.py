"""Putting the steps that a model's settings call for around its graph."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    helper,
    inliner,
    numpy_helper,
    shape_inference,
)

from detr.deploy.raw import quadrilaterals, resizing, steps, tiles
from detr.inference.canvas import Canvas
from detr.inference.onnx_file import INNER_OUTPUTS, RAW_PREFIX, rename_tensors
from detr.inference.onnx_metadata import IMAGES, RAW_IMAGE, SIZES, Metadata
from detr.structures.classes import UNUSED
from detr.structures.settings import InferenceSettings
from detr.structures.tiling import Tiling
from detr.tasks import ShapeTask

_DETECTOR = "Detector"  # a node that holds its place
_COLUMNS = 8  # of the rows that `steps` describes
_NEVER = 2.0  # a threshold


class _Calls:
    """Nodes that call functions of ONNX Script. An argument is a tensor's name, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.functions: dict[str, Any] = {}
        self._numbers = count()

    def __call__(self, function: Any, *arguments: Any, names: Sequence[str] = (), **attributes: Any) -> Any:
        """`function` may also be an operator's name. Gives the results' names, or the name of the only one."""
        inputs = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        operator, domain, results = function, "", 1
        if not isinstance(function, str):
            own = function.to_function_proto()
            self.functions |= {each.name: each for each in (*function.to_model_proto().functions, own)}
            operator, domain, results = own.name, own.domain, len(own.output)
        names = names or [f"{RAW_PREFIX}{operator}_{next(self._numbers)}" for _ in range(results)]
        self.nodes.append(helper.make_node(operator, inputs, names, domain=domain, **attributes))
        return names[0] if len(names) == 1 else names

    def _constant(self, value: Any) -> str:
        return self(
            "Constant",
            value=numpy_helper.from_array(
                np.asarray(value, np.int64 if isinstance(value, int | tuple) else None)
            ),
        )


def wrap(detector: ModelProto, metadata: Metadata) -> ModelProto:
    """From uint8 (H, W, 3) to the detections that `detr predict` gives."""
    call, settings = _Calls(), metadata.settings
    picture = call(steps.whole_picture, RAW_IMAGE)
    if settings.tiling:
        rows, pieces = _on_tiles(call, metadata, settings.tiling, picture)
    else:
        rows = _on_window(call, settings, picture, 0)

    def shapes(task: ShapeTask, rows: str, names: Sequence[str] = ()) -> str:
        if settings.tiling:
            return call(task.raw_steps().joined, *pieces[task.name], rows, names=names)
        return _shapes(call, task, rows, picture, names)

    if settings.nms is not None:
        iou = np.array([settings.nms], np.float32)
        if rotated := _with_corners(metadata):
            rows = call(quadrilaterals.suppress_corners, rows, shapes(rotated, rows), iou)
        else:
            rows = call(
                steps.suppress, rows, np.arange(len(settings.classes), dtype=np.float32)[:, None], iou
            )
    call(steps.outputs, rows, names=["boxes", "scores", "labels"])
    for task in metadata.tasks:
        shapes(task, rows, names=[task.name])

    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes=call.nodes,
        name=detector.graph.name,
        inputs=[value(RAW_IMAGE, TensorProto.UINT8, ["height", "width", 3])],
        outputs=[
            value("boxes", TensorProto.FLOAT, ["found", 4]),
            value("scores", TensorProto.FLOAT, ["found"]),
            value("labels", TensorProto.INT64, ["found"]),
            *(value(task.name, *task.raw_steps().output) for task in metadata.tasks),
        ],
    )
    domains = {each.domain for each in call.functions.values()}
    model = inliner.inline_local_functions(
        helper.make_model(
            graph,
            functions=list(call.functions.values()),
            opset_imports=[*detector.opset_import, *(helper.make_opsetid(name, 1) for name in domains)],
            ir_version=detector.ir_version,
            producer_name=detector.producer_name,
        )
    )
    del model.opset_import[:]
    model.opset_import.extend(detector.opset_import)
    model.metadata_props.extend(detector.metadata_props)
    _insert(model.graph, deepcopy(detector.graph))
    _name_the_casts(model.graph, shape_inference.infer_shapes(model).graph, {})
    return model


def _with_corners(metadata: Metadata) -> ShapeTask | None:
    return next((task for task in metadata.tasks if task.gives_corners), None)


def _name_the_casts(graph: GraphProto, inferred: GraphProto, outer: dict[str, int]) -> None:
    """ONNX Script casts each literal with CastLike, which ONNX Runtime warns that it cannot fold."""
    values = (*inferred.input, *inferred.value_info, *inferred.output)
    types = outer | {value.name: value.type.tensor_type.elem_type for value in values}
    for node, twin in zip(graph.node, inferred.node, strict=True):
        if node.op_type == "CastLike" and types.get(node.input[1]):
            node.op_type = "Cast"
            node.attribute.append(helper.make_attribute("to", types[node.input.pop()]))
        for own, other in zip(node.attribute, twin.attribute, strict=False):
            if own.HasField("g"):
                _name_the_casts(own.g, other.g, types)


def _on_window(call: _Calls, settings: InferenceSettings, window: str, number: str | int) -> str:
    """The confident rows of one window."""
    own = settings.preprocessing
    pixels, size = call(steps.crop, RAW_IMAGE, window)
    if own.stretch:
        size = own.size
    elif isinstance(own.resize, Canvas):
        sides = own.resize.own.sides
        size = call(steps.shrunk_into, call(steps.fit, size, sides, sides[::-1]), size, own.size)
    else:
        size = call(steps.fit, size, own.size or own.resize.sides, own.size or own.resize.sides[::-1])
    pixels = call(resizing.as_pillow if own.antialias else resizing.without_antialiasing, pixels, size)
    mean, std = ((255 * np.array(each)).astype(np.float32)[:, None, None] for each in (own.mean, own.std))
    call(steps.normalise_and_pad, pixels, mean, std, own.size or own.pad_multiple, names=[IMAGES, SIZES])
    found = call(_DETECTOR, IMAGES, SIZES, names=list(INNER_OUTPUTS.values()))[:3]
    thresholds = np.where(np.array(settings.classes.names) == UNUSED, _NEVER, settings.thresholds())
    return call(steps.confident, *found, thresholds.astype(np.float32), window, number)


def _shapes(call: _Calls, task: ShapeTask, rows: str, window: str, names: Sequence[str] = ()) -> str:
    own, outputs = task.raw_steps(), [INNER_OUTPUTS[name] for name in task.outputs]
    return call(own.on_window, rows, *outputs, SIZES, window, *own.constants, names=names)


def _on_tiles(
    call: _Calls, metadata: Metadata, tiling: Tiling, picture: str
) -> tuple[str, dict[str, list[str]]]:
    """The merged rows; and by task the shapes of all pieces, with their owners. The detector sees a tile at a time."""
    windows, how_many = call(
        tiles.windows, picture, tiling.side, np.array(tiling.stride), np.array(tiling.whole_picture)
    )
    # What goes round the loop: its name inside, its type and shape, and its first value.
    carried: list[tuple[str, Any, Any]] = [
        (f"{RAW_PREFIX}going", (TensorProto.BOOL, []), np.array(True)),
        (f"{RAW_PREFIX}rows", (TensorProto.FLOAT, [None, _COLUMNS]), np.zeros((0, _COLUMNS), np.float32)),
    ]
    for task in metadata.tasks:
        own = task.raw_steps()
        none = own.none if isinstance(own.none, np.ndarray) else call(own.none, picture)
        carried.append((RAW_PREFIX + task.name, own.pieces, none))
    names, kinds, first_values = zip(*carried, strict=True)

    outer, call.nodes, number = call.nodes, [], f"{RAW_PREFIX}number"
    window = call("Gather", windows, number)
    rows = _on_window(call, metadata.settings, window, number)
    results = [call("Identity", names[0]), call("Concat", names[1], rows, axis=0)]
    for task, pieces in zip(metadata.tasks, names[2:], strict=True):
        results.append(
            call(task.raw_steps().appended, pieces, _shapes(call, task, rows, window), window, picture)
        )
    value = helper.make_tensor_value_info
    inputs, outputs = (
        [value(name, *kind) for name, kind in zip(each, kinds, strict=True)] for each in (names, results)
    )
    body = helper.make_graph(call.nodes, "tile", [value(number, TensorProto.INT64, []), *inputs], outputs)

    call.nodes, totals = outer, [f"{name}/all" for name in names[1:]]
    call("Loop", how_many, *first_values, names=totals, body=body)
    rows, measure = totals[0], tiles.upright_ious
    by_task = {task.name: total for task, total in zip(metadata.tasks, totals[1:], strict=True)}
    if rotated := _with_corners(metadata):
        rows, measure = call(quadrilaterals.with_corners, rows, by_task[rotated.name]), tiles.rotated_ious
    rows, owners = call(tiles.merging_by(measure), rows, windows, picture)
    return rows, {name: [total, owners] for name, total in by_task.items()}


def _insert(graph: GraphProto, detector: GraphProto) -> None:
    """In place of its placeholder, and so that `read_export` can take it out again."""
    for node in graph.node:
        node.name = RAW_PREFIX + node.output[0].removeprefix(RAW_PREFIX)
        node.ClearField("metadata_props")
        for each in node.attribute:
            if each.HasField("g"):
                _insert(each.g, detector)
    for index in [index for index, node in enumerate(graph.node) if node.op_type == _DETECTOR]:
        rename_tensors(detector, INNER_OUTPUTS)
        nodes = [*graph.node[:index], *detector.node, *graph.node[index + 1 :]]
        del graph.node[:]
        graph.node.extend(nodes)
        graph.initializer.extend(detector.initializer)
        graph.value_info.extend([*detector.input, *detector.output])
