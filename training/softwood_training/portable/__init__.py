"""A model as one ONNX file, from the columns to the answer, that needs nothing of softwood."""
