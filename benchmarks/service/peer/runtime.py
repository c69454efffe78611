"""MLServer's side of the benchmark: a numeric forest's ONNX graph, with as little else as can be.

It runs in MLServer's own environment, which has no softwood.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput


class Forest(MLModel):
    async def load(self) -> bool:
        bundle = Path(self.settings.parameters.uri)
        manifest = json.loads((bundle / "manifest.json").read_text())
        encodings = [column["encoding"] for column in manifest["columns"]]
        self.widths = [len(each["ramps"]) for each in encodings]
        self.low, self.high = np.concatenate([each["ramps"] for each in encodings]).T.copy()
        centre, scale = (np.concatenate([e[key] for e in encodings]) for key in ("centre", "scale"))
        self.gain = scale / (self.high - self.low)
        self.offset = self.low * self.gain + centre * scale
        names = [str(each) for each in manifest["classes"]]
        grpc = self.settings.parameters.extra["grpc"]  # Its converter takes only bytes.
        self.classes = np.array([name.encode() if grpc else name for name in names], dtype=object)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.settings.parameters.extra["threads"]
        # As softwood has it. Threads that spin would take the processor from the event loop.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.run_options = onnxruntime.RunOptions()
        self.session = onnxruntime.InferenceSession(str(bundle / "model.onnx"), options)
        self.input = self.session.get_inputs()[0].name
        self.output = [self.session.get_outputs()[0].name]
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        tensor = payload.inputs[0]
        values = np.array(tensor.data.root, dtype=np.float64).reshape(tensor.shape)
        clipped = np.minimum(np.maximum(values.repeat(self.widths, axis=1), self.low), self.high)
        features = (clipped * self.gain - self.offset).astype(np.float32)
        (probabilities,) = self.session.run(self.output, {self.input: features}, self.run_options)
        labels = self.classes[probabilities.argmax(axis=1)].tolist()
        outputs = [
            ResponseOutput(name="label", datatype="BYTES", shape=[len(labels)], data=labels),
            ResponseOutput(
                name="probabilities",
                datatype="FP32",
                shape=list(probabilities.shape),
                data=probabilities.ravel().tolist(),
            ),
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)
