"""From the exporter's opset down to 13. ONNX's own converter lacks several of these steps."""

import numpy as np
from onnx import ModelProto, defs, helper

from detr.deploy.graph import Builder, attribute
from detr.errors import RunError

_OPSET, _IR_VERSION = 13, 7
_LACKING_IN_TOOL_CHAINS = {"Mod", "Einsum"}


def to_portable(model: ModelProto) -> ModelProto:
    """Attributes that came later are dropped. If one mattered, the check against PyTorch fails."""
    operators = {node.op_type for node in model.graph.node}
    if lacking := {
        name for name in operators if not defs.has(name, _OPSET) or name in _LACKING_IN_TOOL_CHAINS
    }:
        raise RunError(f"This backbone needs {', '.join(sorted(lacking))}")

    builder = Builder(model)
    for node in model.graph.node:
        known, inputs = defs.get_schema(node.op_type, _OPSET).attributes, list(node.input)
        attributes = [each for each in node.attribute if each.name in known]
        if node.op_type == "Shape":  # a part of the shape
            name, ends = node.output[0], (attribute(node, "start", 0), attribute(node, "end", 2**31))
            limits = [builder.constant(f"{name}/{index}", np.array([end])) for index, end in enumerate(ends)]
            builder.add("Slice", [builder.add("Shape", inputs, f"{name}/whole"), *limits], name)
            continue
        if node.op_type.startswith("Reduce") and "axes" in known and len(inputs) > 1:
            attributes.append(helper.make_attribute("axes", builder.array(inputs.pop()).ravel().tolist()))
        if node.op_type == "Resize":  # PPQ wants an empty tensor for an input that is left out
            inputs = [
                name or builder.constant(f"{node.output[0]}/{place}", np.zeros(0, np.float32))
                for place, name in enumerate(inputs)
            ]
        copied = builder.copy(node, inputs)
        del copied.attribute[:]
        copied.attribute.extend(attributes)
    portable = builder.finish()
    portable.ir_version = _IR_VERSION
    del portable.opset_import[:]
    portable.opset_import.append(helper.make_opsetid("", _OPSET))
    return portable
