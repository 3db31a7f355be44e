"""The ONNX Runtime and TensorRT back ends, their selection and validation."""
