"""Reading an exported file."""

from pathlib import Path

import onnx
from onnx import ModelProto, helper

from detr.errors import InputError, first_line
from detr.inference.onnx_metadata import IMAGES, SIZES, Metadata, output_names
from detr.tasks import SHAPE_TASKS

RAW_PREFIX = "/raw/"  # of the nodes that `--raw` puts around the detector
# The detector's outputs inside a raw file, whose own outputs have the plain names.
INNER_OUTPUTS = {name: f"/model/{name}" for name in output_names(SHAPE_TASKS)}


def read_export(source: Path | bytes) -> tuple[ModelProto, Metadata]:
    """The detector in a file or its bytes, without what `--raw` has put around it."""
    name = source if isinstance(source, Path) else "The exported model"
    if isinstance(source, Path) and (source.suffix.lower() != ".onnx" or not source.is_file()):
        raise InputError(f"There is no ONNX file {source}. Write one with `detr export`, and name it.")
    try:
        model = onnx.load_from_string(source.read_bytes() if isinstance(source, Path) else source)
        if not model.graph.node:
            raise ValueError("it has no graph")
    except Exception as error:  # also protobuf's, or the disk's
        raise InputError(
            f"{name} is cut short, or is no ONNX file ({first_line(error)}). Copy or export it again."
        ) from error
    metadata = Metadata.of(model, name)
    if metadata.raw:  # a detector that is already out of its file is left as it is
        _unwrap(model)
    metadata.check_inputs(model, name)
    return model, metadata


def takes_batches(detector: ModelProto) -> bool:
    images = next(each for each in detector.graph.input if each.name == IMAGES)
    return not images.type.tensor_type.shape.dim[0].dim_value


def rename_tensors(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for value in graph.output:
        value.name = names.get(value.name, value.name)


def _unwrap(model: ModelProto) -> None:
    """The detector lies in the main graph or in the loop over the tiles, whichever declares its inputs."""
    bodies = (each.g for node in model.graph.node for each in node.attribute if each.HasField("g"))
    for graph in (model.graph, *bodies):
        declared = {value.name: value for value in graph.value_info}
        if IMAGES in declared:
            detector = helper.make_graph(
                nodes=[node for node in graph.node if not node.name.startswith(RAW_PREFIX)],
                name=model.graph.name,
                inputs=[declared[name] for name in (IMAGES, SIZES) if name in declared],
                outputs=[declared[name] for name in INNER_OUTPUTS.values() if name in declared],
                initializer=graph.initializer,
            )
            rename_tensors(detector, {inner: name for name, inner in INNER_OUTPUTS.items()})
            model.graph.CopyFrom(detector)
            return
