"""A node's name holds the path of its module: /model/decoder/layers.0/feedforward/layers.1/MatMul.

Other tools keep names where they drop metadata, and viewers and profilers show them.
"""

import re
from collections.abc import Iterable

from onnx import GraphProto, NodeProto

from detr.errors import RunError

ROOT = "model"


def prefix_of(path: str) -> str:
    """How the names begin in the module with this dotted path."""
    return "".join(f"/{scope}" for scope in (ROOT, *re.split(r"\.(?!\d)", path)) if scope) + "/"


def in_modules(node: NodeProto, paths: Iterable[str]) -> bool:
    """Whether one of these modules made the node."""
    # The first release's exporter numbered a module's later calls `_1`, `_2`.
    names = node.name, re.sub(r"_\d+/", "/", node.name)
    return any(name.startswith(prefix_of(path)) for name in names for path in paths)


def check_modules(graph: GraphProto, float_only: Iterable[str]) -> None:
    """A module that cannot be found would lose its precision in silence."""
    for path in ("", *float_only):
        if not any(
            in_modules(node, [path]) and node.op_type in ("Conv", "MatMul", "Gemm") for node in graph.node
        ):
            raise RunError(
                f"No layer of the graph is named after {path or 'the model'}, so what must stay in float32 cannot be "
                "told from the rest. Use a file as `detr export` wrote it; if this is one, report the version of torch."
            )
