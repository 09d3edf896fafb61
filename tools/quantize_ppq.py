"""Quantize a portable export with PPQ 0.6.6, which needs an environment of its own: see docs/deployment.md.

python tools/quantize_ppq.py PORTABLE.onnx DATA OUT.onnx
"""

import sys

import onnx
from ppq import QuantizationSettingFactory, TargetPlatform
from ppq.api import export_ppq_graph, load_onnx_graph, quantize_native_model

import detr


def main(model: str, data: str, output: str) -> None:
    loader = detr.calibration_loader(model, data, images=16, form="named")
    graph = load_onnx_graph(model)
    setting = QuantizationSettingFactory.default_setting()
    # Left to itself PPQ also quantizes masks, positions and boxes, which leaves nothing of the accuracy.
    for name, operation in graph.operations.items():
        if not name.startswith("/model/backbone/") and operation.type != "Conv":
            setting.dispatching_table.append(name, TargetPlatform.FP32)
    quantized = quantize_native_model(
        graph,
        calib_dataloader=loader,
        calib_steps=max(8, len(loader)),  # PPQ wants 8 or more, and goes round the loader again
        input_shape=None,
        inputs=loader[0],
        collate_fn=lambda batch: batch,
        platform=TargetPlatform.ONNXRUNTIME,
        setting=setting,
        device="cpu",
    )
    export_ppq_graph(quantized, TargetPlatform.ONNXRUNTIME, output)

    # PPQ drops the classes and the preprocessing, and takes the quotient of two integers for a float.
    original, result = onnx.load(model), onnx.load(output)
    result.metadata_props.extend(original.metadata_props)
    del result.graph.value_info[:], result.graph.output[:]
    result.graph.output.extend(original.graph.output)
    onnx.save(result, output)
    print(detr.load(output, device="cpu").predict(loader.split.path(0)))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
