"""An ONNX graph, run by ONNX Runtime."""

import os
from collections.abc import Iterator

from softwood.arrays import Array, Floats

# ONNX Runtime reports usage to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


class Graph:
    """A graph with one input. It may be called from several threads at once."""

    def __init__(self, content: bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # Idle threads that spin would take the processor from the server's event loop.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"]
        )
        self._options = onnxruntime.RunOptions()  # making one for each call costs microseconds
        self._input = self._session.get_inputs()[0].name
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]

    def __call__(self, features: Array, *outputs: str) -> list[Floats]:
        """The named outputs, or else just the first."""
        names = list(outputs) or self.outputs[:1]
        return list(self._session.run(names, {self._input: features}, self._options))


def chunks(rows: int, size: int) -> Iterator[slice]:
    """Slices that cover `rows`, so that a graph's working memory does not grow with a batch."""
    return (slice(start, start + size) for start in range(0, rows, size))
