"""Writing ONNX graphs: a forest's own, and one file that predicts without softwood."""
