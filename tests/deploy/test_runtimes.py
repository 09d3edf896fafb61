import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import detr
from detr.deploy.qdq import Precision, Quantizer
from detr.inference.onnx_file import read_export
from detr.inference.runtimes import has_cuda
from tests.deploy.test_export import assert_same_detections
from tests.inference.messages import naming


@pytest.mark.parametrize("name", ["relation_detr", "dfine_s"])
def test_openvino_predicts_as_onnx_runtime(exported, photos, name):
    runner = detr.load(exported(name), device="openvino")
    assert runner.backend.session.get_providers() == ["OpenVINO"]
    assert_same_detections(runner, detr.load(exported(name), device="cpu"), photos)


@pytest.mark.parametrize(
    ("device", "message"),
    [("meta", naming("meta", "cpu", "cuda", "tensorrt", "openvino")), ("openvino:fpga", "openvino:CPU")],
)
def test_an_unknown_device_is_named(exported, device, message):
    with pytest.raises(detr.InputError, match=message):
        detr.load(exported("detr"), device=device)


@pytest.mark.skipif(has_cuda(), reason="this ONNX Runtime has CUDA")
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_missing_provider_gives_the_extra_to_install(exported, device):
    with pytest.raises(detr.InputError, match=rf"relation-detr\[{device}\]"):
        detr.load(exported("detr"), device=device)


@pytest.mark.parametrize("name", ["relation_detr", "dfine_s"])
def test_the_symmetric_form_follows_tensorrts_rules_for_explicit_quantization(
    exported, photos, tmp_path, name
):
    model, metadata = read_export(exported(name))
    loader = detr.calibration_loader(exported(name), photos, images=2, form="numpy")
    quantizer = Quantizer(model, metadata, loader, symmetric=True)
    mixed = quantizer.build(
        {block: list(Precision)[index % 3] for index, block in enumerate(quantizer.blocks)}
    )
    onnx.checker.check_model(mixed, full_check=True)
    graph = mixed.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    integers = {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    integers |= {node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    users = {name: node for node in graph.node for name in node.input}
    assert len(integers) > 20 and not any(value.dtype == np.uint8 for value in constants.values())
    for node in graph.node:
        if not node.op_type.endswith("uantizeLinear"):
            assert not integers.intersection(node.input), node.name
            continue
        source, (scale, zero) = node.input[0], (constants[name] for name in node.input[1:])
        assert scale.dtype == np.float32 and (scale > 0).all()
        assert zero.dtype == np.int8 and not zero.any()
        assert (source in integers) == (node.op_type == "DequantizeLinear")  # so no bias is in int32
        if source in constants:  # a weight, with a scale for each output channel
            axis = onnx.helper.get_node_attr_value(node, "axis")
            assert axis == {"Conv": 0, "MatMul": 1}[users[node.output[0]].op_type]
            assert scale.shape == (constants[source].shape[axis],)
        else:
            assert scale.ndim == 0


def test_tensorrt_is_not_given_the_form_that_it_refuses(exported, photos, tmp_path):
    detr.quantize(exported("detr"), photos, file := tmp_path / "int8.onnx", max_ap_drop=200)
    with pytest.raises(detr.InputError, match="--symmetric"):
        detr.load(file, device="tensorrt")
