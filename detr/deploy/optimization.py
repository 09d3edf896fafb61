"""Computing at export what does not depend on the picture, and folding layers into their neighbours."""

# mypy: disable-error-code="override"
# onnxscript passes a rule's methods the variables of its pattern, by name.

import sys
from typing import Any

import numpy as np
from onnx import ModelProto
from onnxscript import ir, optimizer, rewriter
from onnxscript.rewriter import pattern
from onnxscript.rewriter.rules import common

from detr.deploy.graph import Builder

_IR_VERSION = 8  # the oldest that has the opset, for the sake of older runtimes
_FOLD_ALL: dict[str, Any] = {
    "onnx_shape_inference": True,
    "output_size_limit": sys.maxsize,
    "should_fold": lambda node: True,
}
_FINITE = 1e4  # stands for infinity, which a calibrator would take for a range


def optimize(model: ir.Model) -> ModelProto:
    """The graph without the exporter's notes, which hold this machine's paths. Nodes are named after their results."""
    # Most nodes are constant or unread. They go first, since onnxscript's rules take a time that grows as the square.
    optimizer.remove_unused_nodes(model)
    optimizer.fold_constants(model, **_FOLD_ALL)
    optimizer.remove_unused_nodes(model)
    # A Pad goes first, or the batch norm after its convolution would be folded too late.
    rewriter.rewrite(model, [common.fuse_pad_into_conv_rule])
    _simplify(model)  # it folds the batch norms, so that our rules find bare convolutions
    rules = [rule.rule() for rule in (_ParallelConvolutions, _AffineAfterRelu, _OneOfAStack, _SumBeforeNorm)]
    masks = [_Neutral.rule("Where", 0), _Neutral.rule("Mul", 1), _Neutral.rule("Add", 0)]
    rewriter.rewrite(model, [*rules, *masks])
    _simplify(model)

    model.ir_version = _IR_VERSION
    source = ir.to_proto(model)
    builder = Builder(source)
    for name in list(builder.constants):
        value = builder.array(name)
        if value.dtype.kind == "f":
            value = np.nan_to_num(value, nan=np.nan, posinf=_FINITE, neginf=-_FINITE)
        builder.constant(name, value)
    for node in source.graph.node:
        builder.copy(node, node.input).name = node.output[0]
    return builder.finish()


def _simplify(model: ir.Model) -> None:
    optimizer.optimize_ir(model, num_iterations=1, **_FOLD_ALL)
    # It names a fused clip's bounds after its input, and loses those of one clip where two share that.
    for value in (value for node in model.graph for value in node.inputs if value):
        if value.const_value is not None and not (value.producer() or value.is_initializer()):
            model.graph.register_initializer(value)


def _array(value: ir.Value | None) -> Any:
    """None unless it is a constant."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _constant(op: Any, array: Any) -> ir.Value:
    return op.Constant(value=ir.tensor(np.asarray(array, np.float32)))


def _parameters(convolution: ir.Value) -> tuple[Any, Any, dict[str, Any]]:
    """The weight, the bias and the attributes of the node that made this tensor."""
    node: Any = convolution.producer()
    weight = _array(node.inputs[1])
    bias = _array(node.inputs[2]) if len(node.inputs) > 2 else weight is not None and np.zeros(len(weight))
    return weight, bias, {name: each.value for name, each in node.attributes.items()}


def _convolution(op: Any, x: Any, name: str) -> Any:
    return op.Conv(x, _allow_other_inputs=True, _outputs=[name])


class _ParallelConvolutions(pattern.RewriteRuleClassBase):
    """RepVGG's 1×1 convolution is the centre of its 3×3 one."""

    def pattern(self, op: Any, x: Any) -> Any:
        return _convolution(op, x, "wide") + _convolution(op, x, "narrow")

    def check(self, context: Any, wide: ir.Value, narrow: ir.Value, **_: Any) -> Any:
        def is_plain(convolution: ir.Value, kernel: int) -> bool:
            weight, _, attributes = _parameters(convolution)
            plain: dict[str, Any] = {
                "pads": [kernel // 2] * 4,
                "strides": [1, 1],
                "dilations": [1, 1],
                "group": 1,
            }
            same = all(np.array_equal(attributes.get(name, value), value) for name, value in plain.items())
            return same and weight is not None and weight.shape[2:] == (kernel, kernel)

        return is_plain(wide, 3) and is_plain(narrow, 1) and wide.shape == narrow.shape

    def rewrite(self, op: Any, x: ir.Value, wide: ir.Value, narrow: ir.Value) -> Any:
        (weight, bias, attributes), (centre, shift, _) = _parameters(wide), _parameters(narrow)
        weight = weight + np.pad(centre, [(0, 0), (0, 0), (1, 1), (1, 1)])
        return op.Conv(x, _constant(op, weight), _constant(op, bias + shift), **attributes)


class _AffineAfterRelu(pattern.RewriteRuleClassBase):
    """HGNetv2's s·relu(y) + b is s·y + b, clipped at b. Runtimes fuse that clip into the convolution."""

    def pattern(self, op: Any, x: Any, scale: Any, shift: Any) -> Any:
        return scale * op.Relu(_convolution(op, x, "y")) + shift

    def check(self, context: Any, y: ir.Value, scale: ir.Value, shift: ir.Value, **_: Any) -> Any:
        scalars = all(each is not None and each.size == 1 for each in map(_array, (scale, shift)))
        return scalars and _parameters(y)[0] is not None

    def rewrite(self, op: Any, x: ir.Value, y: ir.Value, scale: ir.Value, shift: ir.Value) -> Any:
        (weight, bias, attributes), s, b = _parameters(y), _array(scale).item(), _array(shift).item()
        scaled = op.Conv(x, _constant(op, s * weight), _constant(op, s * bias + b), **attributes)
        scaled.name = f"{y.name}/scaled"
        return op.Clip(scaled, *([_constant(op, b)] if s >= 0 else [None, _constant(op, b)]))


class _OneOfAStack(pattern.RewriteRuleClassBase):
    """Only the last layer's outputs are read. Without their stack, the other layers' heads feed nothing."""

    def pattern(self, op: Any, index: Any) -> Any:
        return op.Gather(op.Concat(_allow_other_inputs=True, axis=0, _outputs=["stack"]), index, axis=0)

    def check(self, context: Any, stack: Any, index: ir.Value) -> Any:
        layers = all(part.shape and part.shape[0] == 1 for part in stack.producer().inputs)
        return layers and _array(index) is not None and _array(index).ndim == 0

    def rewrite(self, op: Any, stack: Any, index: ir.Value) -> Any:
        return op.Squeeze(stack.producer().inputs[_array(index).item()], op.Constant(value_ints=[0]))


class _SumBeforeNorm(pattern.RewriteRuleClassBase):
    """ONNX Runtime fuses an Add into the norm after it, and on a CPU that kernel is slower than the two."""

    def pattern(self, op: Any, x: Any, y: Any, weight: Any, bias: Any) -> Any:
        return op.LayerNormalization(op.Add(x, y, _outputs=["total"]), weight, bias, _outputs=["normed"])

    def check(self, context: Any, x: ir.Value, y: ir.Value, **_: Any) -> Any:
        return _array(x) is None and _array(y) is None  # a bias stays with its product

    def rewrite(self, op: Any, x: Any, y: Any, weight: Any, bias: Any, total: Any, normed: Any) -> Any:
        both = op.Sum(x, y)
        both.name = f"{total.name}/sum"
        return op.LayerNormalization(both, weight, bias, **normed.producer().attributes)


class _Neutral(pattern.RewriteRuleClassBase):
    """A stretched picture's masks select nothing, multiply by ones and add zeros. onnxscript sees only scalars."""

    def __init__(self, operator: str, neutral: float) -> None:
        super().__init__(name=f"Neutral{operator}")
        self._operator, self._neutral = operator, neutral

    def pattern(self, op: Any, x: Any, mask: Any) -> Any:
        inputs = (mask, pattern.ANY_VALUE, x) if self._operator == "Where" else (x, mask)
        return getattr(op, self._operator)(*inputs, _outputs=["y"])

    def check(self, context: Any, x: ir.Value, mask: ir.Value, y: ir.Value) -> Any:
        is_neutral = _array(mask) is not None and bool((_array(mask) == self._neutral).all())
        return is_neutral and x.shape is not None and x.shape == y.shape

    def rewrite(self, op: Any, x: ir.Value, **_: Any) -> Any:
        return op.Identity(x)
