"""PyTorch network definitions, for training and export. Inference runs their ONNX graphs."""
