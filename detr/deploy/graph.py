"""Reading, editing and running ONNX graphs. Their nodes are always in the order of execution."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from detr.inference.runtimes import session_options

Feed = Mapping[str, np.ndarray]


class Builder:
    """A new graph in the making, which may use the constants of `source`."""

    def __init__(self, source: ModelProto) -> None:
        self._source = source
        self.nodes: list[NodeProto] = []
        self.constants = {tensor.name: tensor for tensor in source.graph.initializer}
        self._made: set[str] = set()

    def constant(self, name: str, value: Any) -> str:
        self.constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.constants[name])

    def add(self, operator: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        """A node named after its output. Asking for it again adds nothing."""
        if output not in self._made:
            self._made.add(output)
            self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def copy(self, node: NodeProto, inputs: Iterable[str]) -> NodeProto:
        copied = helper.make_node(node.op_type, list(inputs), node.output, node.name)
        copied.attribute.extend(node.attribute)
        self.nodes.append(copied)
        return copied

    def finish(self, outputs: Sequence[str] | None = None) -> ModelProto:
        """The model that computes `outputs`, by default the source's, with nothing that they do not need."""
        source = self._source
        declared = {value.name: value for value in source.graph.output}
        outputs = list(declared if outputs is None else dict.fromkeys(outputs))
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        model = ModelProto(
            ir_version=source.ir_version,
            producer_name="relation-detr",
            opset_import=source.opset_import,
            metadata_props=source.metadata_props,
        )
        model.graph.name = "detector"
        model.graph.input.extend(source.graph.input)
        model.graph.output.extend(declared.get(name) or onnx.ValueInfoProto(name=name) for name in outputs)
        model.graph.node.extend(reversed(nodes))
        model.graph.initializer.extend(tensor for name, tensor in self.constants.items() if name in needed)
        return model


def with_outputs(model: ModelProto, outputs: Sequence[str]) -> ModelProto:
    builder = Builder(model)
    builder.nodes.extend(model.graph.node)
    return builder.finish(outputs)


def open_session(
    model: ModelProto, optimise: bool = True, threads: int | None = None
) -> onnxruntime.InferenceSession:
    options = session_options()
    options.intra_op_num_threads = threads or options.intra_op_num_threads
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def tensor_types(model: ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """The element type of every tensor, and its shape as far as that can be inferred."""
    light = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    light.graph.node.extend(model.graph.node)
    light.graph.input.extend(model.graph.input)
    for tensor in model.graph.initializer:  # inference copies the model twice, and reads no weights
        light.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        if tensor.data_type == TensorProto.INT64 or np.prod(tensor.dims) <= 8:
            light.graph.initializer.append(tensor)
    graph = onnx.shape_inference.infer_shapes(light).graph
    return {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info)}
