"""Half precision, much as autocast gives it, under which the models are written and trained.

Products run in float16. Norms, sums and softmax run in float32, and so does whatever has a float32 input, and all
that lies between a product and a box, a sampling location or a choice of the best.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from detr.deploy.graph import Builder, Feed, open_session, tensor_types
from detr.deploy.names import in_modules

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_SINGLE = {
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "Softmax", "Pow", "Exp", "Log"),
    *("ReduceMean", "ReduceSum", "ReduceL2", "ReduceMax", "GlobalAveragePool", "CumSum", "TopK"),
    *("Cast", "GridSample", "Resize"),
}
_SAFE = float(np.finfo(np.float16).max) / 4  # other pictures may give larger values than those seen


def to_half(model: ModelProto, examples: Iterable[Feed], float_only: Sequence[str]) -> ModelProto:
    """Inputs and outputs stay float32, as does a node whose values on `examples` come near overflow."""
    floats = {name for name, kind in tensor_types(model).items() if kind.elem_type == TensorProto.FLOAT}
    builder, halves = Builder(model), set[str]()
    too_large = _too_large(model, floats, examples)
    exact = _exact(model)

    def runs_in_half(node: NodeProto) -> bool:
        if node.op_type in _SINGLE or in_modules(node, float_only) or exact.intersection(node.output):
            return False
        if too_large.intersection([*node.input, *node.output]):
            return False
        varying = [name for name in node.input if name in floats and name not in builder.constants]
        return node.op_type in _PRODUCTS or (bool(varying) and halves.issuperset(varying))

    def converted(name: str, half: bool) -> str:
        if name not in floats or (name in halves) == half:
            return name
        if name in builder.constants:
            return builder.constant(f"{name}/float16", builder.array(name).astype(np.float16))
        to, suffix = (TensorProto.FLOAT16, "float16") if half else (TensorProto.FLOAT, "float32")
        return builder.add("Cast", [name], f"{name}/{suffix}", to=to)

    for node in model.graph.node:
        half = runs_in_half(node)
        builder.copy(node, [converted(name, half) for name in node.input])
        if half:
            halves.update(floats.intersection(node.output))
    return builder.finish()


def _exact(model: ModelProto) -> set[str]:
    """The outputs, the sampling locations and what is ranked; with their sources, back to the last product."""
    needed, exact = {value.name for value in model.graph.output}, set[str]()
    for node in reversed(model.graph.node):
        if node.op_type == "GridSample":
            needed.add(node.input[1])
        elif node.op_type == "TopK" or (
            node.op_type not in {*_PRODUCTS, "Shape"} and needed.intersection(node.output)
        ):
            exact.update(node.output)
            needed.update(node.input)
    return exact


def _too_large(model: ModelProto, floats: set[str], examples: Iterable[Feed]) -> set[str]:
    """A CPU computes float16 nodes in float32, so the check against PyTorch would not show an overflow."""
    builder = Builder(model)
    constants = floats.intersection(builder.constants)
    found = {name for name in constants if np.abs(builder.array(name)).max(initial=0) > _SAFE}
    peaks = {}
    for node in model.graph.node:
        builder.nodes.append(node)
        if (
            node.op_type in {*_PRODUCTS, "Add", "Sum", "Sub", "Mul", "Div"}
            and (name := node.output[0]) in floats
        ):
            size = builder.add("Abs", [name], f"{name}/size")
            peaks[name] = builder.add("ReduceMax", [size], f"{name}/peak", keepdims=0)
    session = open_session(builder.finish(list(peaks.values())), optimise=False)
    for example in examples:
        found.update(
            name for name, peak in zip(peaks, session.run(None, example), strict=True) if peak > _SAFE
        )
    for node in model.graph.node:  # what only moves or selects large values gives large values
        if node.output[0] not in peaks and node.op_type not in _SINGLE and found.intersection(node.input):
            found.update(floats.intersection(node.output))
    return found
