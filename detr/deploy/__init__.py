"""Export to ONNX, calibration, and int8 quantization."""
