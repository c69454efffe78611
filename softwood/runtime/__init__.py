"""What models run on: ONNX Runtime and threads."""
