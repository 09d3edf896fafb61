"""Score an export in OpenVINO on the CPU, after `pip install openvino`.

python tools/evaluate_openvino.py MODEL.onnx DATA
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import openvino

import detr
from detr.inference.onnx_backend import OnnxBackend
from detr.inference.predictor import Predictor


def main(model: str, data: str) -> None:
    # OpenVINO would choose bfloat16 where the CPU has it, which is too coarse for boxes.
    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def run(names: list[str], inputs: dict) -> list:
        outputs = compiled(inputs)
        return [outputs[name] for name in names]

    backend = OnnxBackend(Path(model))  # for its metadata and preprocessing
    backend.session = SimpleNamespace(run=run)
    detr.evaluate(Predictor(backend), data)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
