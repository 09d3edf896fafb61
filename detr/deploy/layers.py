"""The layers of a graph that can be quantized, and the blocks in which they are chosen together."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from detr.deploy.names import in_modules

_FEWEST_WEIGHTS = 1024  # below this nothing is saved, and a box head's last layer is among them
_WEIGHT_AXES = {"Conv": 4, "MatMul": 2}
KEEP_THE_GRID = ("MaxPool", "Pad")  # they only select values, and add zeros
_BETWEEN_CONVOLUTIONS = ("Add", "Concat", *KEEP_THE_GRID)


@dataclass(frozen=True)
class QuantizableLayer:
    """A node that can run on integers."""

    node: NodeProto
    block: str
    inputs: tuple[str, ...]  # its activations
    weight: str | None = None
    bias: str | None = None  # a convolution's own, or what is added to a product
    result: str | None = None  # after its ReLU or clip; only for the operators that must give integers too
    weights: int = 0  # how many


def find_layers(graph: GraphProto, float_only: Sequence[str]) -> list[QuantizableLayer]:
    """Convolutions and linear layers; and the sums, joins and pools between convolutions, which would otherwise
    send every feature map to float and back. Nothing else is ever quantized."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    read_by = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            read_by[name].append(node)
    layers = []
    made_by: dict[str, QuantizableLayer] = {}

    def activated(node: NodeProto) -> str:
        following = read_by[node.output[0]]
        is_fused = [each.op_type for each in following] in (["Relu"], ["Clip"])
        return following[0].output[0] if is_fused else node.output[0]

    def bias_of(node: NodeProto) -> str | None:
        if node.op_type == "Conv":
            return node.input[2] if len(node.input) > 2 else None
        added = (name for each in read_by[node.output[0]] if each.op_type == "Add" for name in each.input)
        return next((name for name in added if shapes.get(name) == shapes[node.input[1]][1:]), None)

    def weights_of(node: NodeProto) -> int:
        shape = shapes.get(node.input[1], ()) if node.op_type in _WEIGHT_AXES else ()
        is_layer = len(shape) == _WEIGHT_AXES.get(node.op_type) and not in_modules(node, float_only)
        return math.prod(shape) if is_layer else 0

    # In the backbone a small layer goes with the large ones of its block, whose maps then stay integers.
    large = (node for node in graph.node if weights_of(node) >= _FEWEST_WEIGHTS)
    whole = {_block_of(node) for node in large if in_modules(node, ["backbone"])}
    for node in graph.node:
        weights, is_conv = weights_of(node), node.op_type == "Conv"
        maps = tuple(node.input[:1] if node.op_type in KEEP_THE_GRID else node.input)
        if weights >= _FEWEST_WEIGHTS or (weights and is_conv and _block_of(node) in whole):
            result = activated(node) if is_conv else None
            layer = QuantizableLayer(
                node, _block_of(node), (node.input[0],), node.input[1], bias_of(node), result, weights
            )
        elif node.op_type in _BETWEEN_CONVOLUTIONS and all(name in made_by for name in maps):
            layer = QuantizableLayer(node, made_by[maps[0]].block, maps, result=activated(node))
        else:
            continue
        if layer.result:
            made_by[layer.result] = layer
        layers.append(layer)
    return layers


def _block_of(node: NodeProto) -> str:
    """A numbered part of the backbone or of the encoder, a layer of the decoder, or else the top module."""
    path = node.name.removeprefix("/model/").rpartition("/")[0]
    if path.startswith("backbone"):
        found = re.match(r"backbone/(?:body/)*(.*?\.\d+)", path)
        return f"backbone/{found[1] if found else 'other'}"
    found = re.match(r"(encoder(/\w+)?|decoder(/layers)?)\.\d+", path) or re.match(r"[a-z]+(_[a-z]+)*", path)
    return found[0] if found else "other"
