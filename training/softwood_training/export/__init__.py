"""One ONNX file that predicts without softwood."""
