"""The exported ONNX file, against the model that it was written from."""
