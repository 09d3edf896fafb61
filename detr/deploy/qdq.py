"""Writing a graph in which each block has the precision that a plan gives it."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from enum import Enum

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from detr.deploy.graph import Builder, Feed, attribute
from detr.deploy.layers import KEEP_THE_GRID, QuantizableLayer, find_layers
from detr.deploy.names import check_modules
from detr.deploy.statistics import observe
from detr.inference.onnx_metadata import Metadata
from detr.structures.migrations import FLOAT_ONLY_IN_FORMAT_1


class Precision(Enum):
    INT8 = "int8"
    WEIGHTS = "int8 weights"  # with float activations: as small, and as fast as float
    FLOAT = "float"


Precisions = Mapping[str, Precision]


def round_weights(rows: np.ndarray, in_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    """int8 values, and a scale for each row of (outputs, inputs).

    Without VNNI, x86 adds two products of an activation (up to 255) and a weight in 16 bits, and saturates.
    `in_pairs` keeps any two weights of a row to a sum of 128 at most, so that no such sum can overflow.
    """
    scales = np.abs(rows).max(1) / 127
    if in_pairs and rows.shape[1] > 1:
        ordered = np.sort(rows, 1)
        pairs = np.maximum(ordered[:, -2:].sum(1), -ordered[:, :2].sum(1))
        scales = np.maximum(scales, pairs / 127)  # rounding adds at most one
    scales = np.maximum(scales, 1e-12).astype(np.float32)
    return np.rint(rows / scales[:, None]).astype(np.int8), scales


class Quantizer:
    """Calibrates once, and then builds any choice of precisions quickly.

    Activations are uint8 with a zero point. With `symmetric`, they are int8 around zero and only a layer's
    inputs are quantized, as TensorRT wants it.
    """

    def __init__(self, model: ModelProto, metadata: Metadata, feeds: Iterable[Feed], symmetric: bool) -> None:
        self._model, self._metadata, self._symmetric = model, metadata, symmetric
        check_modules(model.graph, metadata.float_only or ())
        float_only = FLOAT_ONLY_IN_FORMAT_1 if metadata.float_only is None else metadata.float_only
        layers = find_layers(model.graph, float_only)
        self.blocks: Counter[str] = Counter()  # how many weights each has
        for layer in layers:
            self.blocks[layer.block] += layer.weights
        self._layers = {layer.node.output[0]: layer for layer in layers}
        statistics, self._means = observe(model, layers, feeds)
        self._grids = {name: each.grid(symmetric) for name, each in statistics.items()}
        self._bounds = {} if symmetric else _bounds_of_clips(model, self._grids)
        for name, (bound, is_lower) in self._bounds.items():
            self._grids[name] = _through(bound, is_lower, *self._grids[name])
        for node in model.graph.node:
            is_layer = node.op_type in KEEP_THE_GRID and node.output[0] in self._layers
            if is_layer or (_pads_with_zeros(node) and self._grids.keys() >= {node.input[0], node.output[0]}):
                self._grids[node.output[0]] = self._grids[node.input[0]]
        self._rounded: dict[tuple[str, bool], tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def build(self, by_block: Precisions) -> ModelProto:
        """Blocks that `by_block` does not name stay in float."""
        builder = Builder(self._model)
        precisions = {key: by_block.get(layer.block, Precision.FLOAT) for key, layer in self._layers.items()}
        integer = [layer for key, layer in self._layers.items() if precisions[key] is Precision.INT8]
        # ONNX Runtime runs a convolution on integers only if every reader takes its result quantized.
        results = set() if self._symmetric else {layer.result for layer in integer}
        biases: dict[tuple[str, str], str] = {}  # (a product, the bias added to it) to the corrected bias

        for node in self._model.graph.node:
            if node.output[0] in results and node.output[0] in self._bounds:
                self._clip_integers(builder, node.input[0], node.output[0])
                continue
            if _pads_with_zeros(node) and node.input[0] in results and node.output[0] in self._grids:
                self._pad_integers(builder, node)
            layer, precision = self._layers.get(node.output[0]), precisions.get(node.output[0])
            quantized = self._quantized_inputs(layer) if layer and precision is Precision.INT8 else ()
            inputs = [
                self._activation(builder, name) if name in results or name in quantized else name
                for name in node.input
            ]
            if layer and layer.weight and precision is not Precision.FLOAT:
                inputs[1:] = self._parameters(builder, layer, precision is Precision.INT8, biases)
            elif node.op_type == "Add":
                a, b = inputs
                inputs = [biases.get((b, a), a), biases.get((a, b), b)]
            builder.copy(node, inputs)
        model = builder.finish()
        replace(self._metadata, precision="int8-symmetric" if self._symmetric else "int8").write_into(model)
        return model

    def _quantized_inputs(self, layer: QuantizableLayer) -> tuple[str, ...]:
        if self._symmetric and not layer.weight:  # TensorRT fuses a sum into the convolution before it
            return layer.inputs[1:] if layer.node.op_type == "Add" else ()
        return layer.inputs

    def _grid(self, builder: Builder, name: str) -> list[str]:
        scale, zero = self._grids[name]
        return [
            builder.constant(f"{name}/scale", scale),
            builder.constant(f"{name}/zero", np.int8(zero) if self._symmetric else np.uint8(zero)),
        ]

    def _activation(self, builder: Builder, name: str) -> str:
        integers = builder.add("QuantizeLinear", [name, *self._grid(builder, name)], f"{name}/quantized")
        return builder.add("DequantizeLinear", [integers, *self._grid(builder, name)], f"{name}/dequantized")

    def _clip_integers(self, builder: Builder, source: str, name: str) -> None:
        """A clip in float would keep the convolution before it in float. Often the grid's own end is the clip."""
        (scale, zero), (bound, is_lower) = self._grids[name], self._bounds[name]
        level, inputs = np.clip(round(bound / scale) + zero, 0, 255), [source, *self._grid(builder, name)]
        if level == (0 if is_lower else 255):
            builder.add("QuantizeLinear", inputs, f"{name}/quantized")
        else:
            integers = builder.add("QuantizeLinear", inputs, f"{source}/quantized")
            limit = builder.constant(f"{name}/level", np.uint8(level))
            builder.add("Clip", [integers, limit] if is_lower else [integers, "", limit], f"{name}/quantized")

    def _pad_integers(self, builder: Builder, node: NodeProto) -> None:
        """For the quantized readers of a Pad, which ONNX Runtime would compute in float between two conversions."""
        source, zero = node.input[0], self._grid(builder, node.input[0])[1]
        self._activation(builder, source)
        builder.add("Pad", [f"{source}/quantized", node.input[1], zero], f"{node.output[0]}/quantized")

    def _parameters(
        self, builder: Builder, layer: QuantizableLayer, integer: bool, biases: dict[tuple[str, str], str]
    ) -> list[str]:
        """The node's weight and, for a convolution, its bias."""
        node, name = layer.node, f"{layer.weight}/{'int8' if integer else 'stored'}"
        values, scales, drift = self._round(builder, layer, integer and not self._symmetric)
        is_conv, own = node.op_type == "Conv", f"{node.output[0]}/bias"
        if integer or self._symmetric:  # TensorRT takes an int8 constant nowhere else
            weight = _dequantized(builder, name, values, scales, axis=0 if is_conv else 1)
        else:  # runtimes fold these two when they load the file, as they would not a DequantizeLinear
            floats = builder.add(
                "Cast", [builder.constant(name, values)], f"{name}/cast", to=TensorProto.FLOAT
            )
            factors = builder.constant(f"{name}/scale", scales[:, None, None, None] if is_conv else scales)
            weight = builder.add("Mul", [floats, factors], f"{name}/scaled")

        def corrected(bias: str | None) -> str:
            shift = (builder.array(bias) if bias else 0) - drift
            if not integer or self._symmetric:
                return builder.constant(own, shift)
            steps = scales * self._grids[layer.inputs[0]][0]
            return _dequantized(builder, own, np.rint(shift / steps).astype(np.int32), steps, axis=0)

        if is_conv:
            return [weight, corrected(layer.bias)]
        if layer.bias:
            biases[node.output[0], layer.bias] = corrected(layer.bias)
        return [weight]

    def _round(self, builder: Builder, layer: QuantizableLayer, in_pairs: bool) -> tuple[np.ndarray, ...]:
        """The weight's values and scales, and by how much rounding moves the mean of each output."""
        node, key = layer.node, (layer.node.output[0], in_pairs)
        if key not in self._rounded:
            weight, mean = builder.array(node.input[1]), self._means[layer.inputs[0]]
            is_conv = node.op_type == "Conv"
            rows = weight.reshape(len(weight), -1) if is_conv else weight.T
            values, scales = round_weights(rows, in_pairs)
            if layer.bias:
                # A channel whose weights have all but vanished needs room for its bias in 32 bits.
                least = np.abs(builder.array(layer.bias)) / (self._grids[layer.inputs[0]][0] * 2**30)
                scales = np.maximum(scales, least)
                values = np.rint(rows / scales[:, None]).astype(np.int8)
            groups = attribute(node, "group", 1)
            errors = (values * scales[:, None] - rows).reshape(
                groups, len(rows) // groups, len(mean) // groups, -1
            )
            drift = (
                np.einsum("goi,gi->go", errors.sum(-1), mean.reshape(groups, -1)).ravel().astype(np.float32)
            )
            self._rounded[key] = values.reshape(weight.shape) if is_conv else values.T, scales, drift
        return self._rounded[key]


def _pads_with_zeros(node: NodeProto) -> bool:
    return (
        node.op_type == "Pad"
        and not any(node.input[2:])
        and attribute(node, "mode", b"constant") == b"constant"
    )


def _bounds_of_clips(model: ModelProto, names: Container[str]) -> dict[str, tuple[float, bool]]:
    """For those of `names` that are clipped on one side: the bound, and whether it is the lower one."""
    builder, bounds = Builder(model), {}
    for node in model.graph.node:
        given = [name for name in node.input[1:] if name]
        if (
            node.op_type == "Clip"
            and node.output[0] in names
            and len(given) == 1
            and given[0] in builder.constants
        ):
            bounds[node.output[0]] = builder.array(given[0]).item(), bool(node.input[1])
    return bounds


def _through(bound: float, is_lower: bool, scale: np.float32, zero: int) -> tuple[np.float32, int]:
    """A grid, a little coarser, that holds `bound` exactly: about half of all values lie there."""
    steps = min(int(abs(bound) / scale), 255)
    if not steps:
        return scale, zero
    if (bound < 0) == is_lower:
        zero = steps if is_lower else 255 - steps
    return np.float32(abs(bound) / steps), zero


def _dequantized(builder: Builder, name: str, values: np.ndarray, scales: np.ndarray, axis: int) -> str:
    parts = {name: values, f"{name}/scale": scales, f"{name}/zero": np.zeros(len(scales), values.dtype)}
    inputs = [builder.constant(*part) for part in parts.items()]
    return builder.add("DequantizeLinear", inputs, f"{name}/dequantized", axis=axis)
