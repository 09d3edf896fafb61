"""Putting the steps that a model's settings call for around its graph."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, inliner, numpy_helper

from detr.deploy.raw import masks, steps, tiles
from detr.inference.onnx_file import INNER_OUTPUTS, RAW_PREFIX, rename_tensors
from detr.inference.onnx_metadata import IMAGES, RAW_IMAGE, SIZES, Metadata
from detr.structures.classes import UNUSED
from detr.structures.settings import InferenceSettings
from detr.structures.tiling import Tiling

_DETECTOR = "Detector"  # a node that holds its place
_COLUMNS = 7  # of the rows that `steps` describes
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
        rows = _on_tiles(call, settings, settings.tiling, picture)
    else:
        rows = _on_window(call, settings, picture, None)
    if settings.nms is not None:
        classes = np.arange(len(settings.classes), dtype=np.float32)[:, None]
        rows = call(steps.suppress, rows, classes, np.array([settings.nms], np.float32))
    call(steps.outputs, rows, names=["boxes", "scores", "labels"])
    if metadata.masks:
        factors = INNER_OUTPUTS["mask_embeddings"], INNER_OUTPUTS["mask_features"]
        call(
            masks.of_rows,
            rows,
            *factors,
            SIZES,
            picture,
            np.array(metadata.masks == "in_box"),
            names=["masks"],
        )

    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes=call.nodes,
        name=detector.graph.name,
        inputs=[value(RAW_IMAGE, TensorProto.UINT8, ["height", "width", 3])],
        outputs=[
            value("boxes", TensorProto.FLOAT, ["found", 4]),
            value("scores", TensorProto.FLOAT, ["found"]),
            value("labels", TensorProto.INT64, ["found"]),
            *([value("masks", TensorProto.BOOL, ["found", "height", "width"])] if metadata.masks else []),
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
    return model


def _on_window(call: _Calls, settings: InferenceSettings, window: str, number: str | None) -> str:
    """The confident rows of one window. Without its `number`, they end with their own among the detector's."""
    own = settings.preprocessing
    pixels, size = call(steps.crop, RAW_IMAGE, window)
    if own.stretch:
        size = own.size
    else:
        size = call(steps.fit, size, own.size or own.resize.sides, own.size or own.resize.sides[::-1])
    pixels = call(
        steps.resize_as_pillow if own.antialias else steps.resize_without_antialiasing, pixels, size
    )
    mean, std = ((255 * np.array(each)).astype(np.float32)[:, None, None] for each in (own.mean, own.std))
    call(steps.normalise_and_pad, pixels, mean, std, own.size or own.pad_multiple, names=[IMAGES, SIZES])
    found = call(_DETECTOR, IMAGES, SIZES, names=list(INNER_OUTPUTS.values()))[:3]
    number = number or call(steps.row_numbers, found[0])
    thresholds = np.where(np.array(settings.classes.names) == UNUSED, _NEVER, settings.thresholds())
    return call(steps.confident, *found, thresholds.astype(np.float32), window, number)


def _on_tiles(call: _Calls, settings: InferenceSettings, tiling: Tiling, picture: str) -> str:
    """One tile at a time, so that memory does not grow with the picture."""
    windows, how_many = call(
        tiles.windows, picture, tiling.side, np.array(tiling.stride), np.array(tiling.whole_picture)
    )
    outer, call.nodes = call.nodes, []
    number, going, earlier = (f"{RAW_PREFIX}{name}" for name in ("number", "going", "earlier"))
    rows = _on_window(call, settings, call("Gather", windows, number), number)
    results = call("Identity", going), call("Concat", earlier, rows, axis=0)

    value = helper.make_tensor_value_info
    kinds: Any = (TensorProto.BOOL, []), (TensorProto.FLOAT, [None, _COLUMNS])
    body = helper.make_graph(
        nodes=call.nodes,
        name="tile",
        inputs=[value(number, TensorProto.INT64, []), value(going, *kinds[0]), value(earlier, *kinds[1])],
        outputs=[value(name, *kind) for name, kind in zip(results, kinds, strict=True)],
    )
    call.nodes = outer
    rows = call("Loop", how_many, np.array(True), np.zeros((0, _COLUMNS), np.float32), body=body)
    return call(tiles.merge, rows, windows, picture)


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
