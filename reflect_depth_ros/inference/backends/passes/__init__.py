"""ONNX graph transformations: attention fusion, FP16 and INT8."""
