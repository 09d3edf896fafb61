"""Quantize an export with NVIDIA's ModelOpt, in an environment of its own: see docs/deployment.md.

python tools/quantize_modelopt.py MODEL.onnx DATA OUT.onnx
"""

import sys
from collections.abc import Sequence

import onnx
from modelopt.onnx.quantization import quantize
from onnxruntime.quantization import CalibrationDataReader

import detr


class Reader(CalibrationDataReader):
    """ONNX Runtime's interface to calibration data, with the two methods that ModelOpt adds to it."""

    def __init__(self, loader: Sequence[dict]) -> None:
        self._loader = loader
        self.rewind()

    def get_next(self) -> dict | None:
        return next(self._batches, None)

    def get_first(self) -> dict:
        return self._loader[0]

    def rewind(self) -> None:
        self._batches = iter(self._loader)


def main(model: str, data: str, output: str) -> None:
    loader = detr.calibration_loader(model, data, images=16, form="numpy")
    quantize(
        model,
        calibration_data_reader=Reader(loader),
        calibration_method="max",
        calibration_eps=["cpu"],
        op_types_to_quantize=["Conv"],
        high_precision_dtype="fp32",
        output_path=output,
    )
    result = onnx.load(output)
    onnx.helper.set_model_props(result, {entry.key: entry.value for entry in onnx.load(model).metadata_props})
    onnx.save(result, output)
    print(detr.load(output, device="cpu").predict(loader.split.path(0)))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
