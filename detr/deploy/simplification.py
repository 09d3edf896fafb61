"""Computing at export what does not depend on the picture, and dropping what does nothing."""

import hashlib

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from detr.deploy.graph import Builder, Feed, attribute, open_session, tensor_types, with_outputs


def fold_constants(model: ModelProto, example: Feed, dynamic: bool) -> ModelProto:
    """This folds batch norm into the weights and, at a fixed size, removes all arithmetic on shapes."""
    varying, nodes = set(example), []
    for node in model.graph.node:
        if varying.intersection(node.input) and (dynamic or node.op_type != "Shape"):
            varying.update(node.output)
            nodes.append(node)
    builder = Builder(model)
    read = dict.fromkeys(name for node in nodes for name in node.input)
    fixed = [name for name in read if name and name not in varying]
    computed = [name for name in fixed if name not in builder.constants]
    session = open_session(with_outputs(model, computed), optimise=False)
    values = dict(zip(computed, session.run(computed, example), strict=True))

    first_names: dict[tuple, str] = {}
    renamed = {}
    for name in fixed:
        value = values.pop(name) if name in values else builder.array(name)
        if value.dtype.kind == "f" and np.isinf(value).any():  # a calibrator would take it for a range
            value = np.where(np.isinf(value), np.copysign(1e4, value), value).astype(value.dtype)
        content = (value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        if content not in first_names:
            first_names[content] = builder.constant(name, value)
        renamed[name] = first_names[content]
    for node in nodes:
        builder.copy(node, (renamed.get(name, name) for name in node.input))
    return builder.finish()


def drop_idle_nodes(model: ModelProto) -> ModelProto:
    """Casts to the same type, and the masks of a picture that has no padding."""
    builder, types = Builder(model), tensor_types(model)
    outputs = {value.name for value in model.graph.output}

    def all_zero(name: str) -> bool:
        return name in builder.constants and not builder.array(name).any()

    def passed_on(node: NodeProto) -> str | None:
        if node.op_type == "Identity":
            return node.input[0]
        if node.op_type == "Cast":
            known = types[node.input[0]].elem_type if node.input[0] in types else TensorProto.UNDEFINED
            return node.input[0] if known == attribute(node, "to") else None
        if (node.op_type == "Where" and all_zero(node.input[0])) or (
            node.op_type == "Add" and all_zero(node.input[1])
        ):
            kept = node.input[2 if node.op_type == "Where" else 0]
            before, after = types.get(kept), types.get(node.output[0])
            sized = before and before.HasField("shape") and all(side.dim_value for side in before.shape.dim)
            return kept if sized and before == after else None  # or else it broadcasts
        return None

    renamed: dict[str, str] = {}
    for node in model.graph.node:
        if node.output[0] not in outputs and (same := passed_on(node)):
            renamed[node.output[0]] = renamed.get(same, same)
        else:
            builder.copy(node, (renamed.get(name, name) for name in node.input))
    return builder.finish()
