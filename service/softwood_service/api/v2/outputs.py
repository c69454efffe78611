"""How a model's answers become the protocol's output tensors."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.arrays import Floats
from softwood.errors import choices, quoted
from softwood.inputs.cells import text_of
from softwood_service.api.v2.tensors import JSON_CELLS, Output
from softwood_service.dataplane import Predicted
from softwood_service.errors import BadRequest
from softwood_service.models.served import Served
from softwood_service.serialization import NUMBER_BYTES, to_json

ATTRIBUTIONS = "attributions"
_RANKED = ("probabilities", "value", ATTRIBUTIONS)
_RANK_BYTES = 24  # Of `value:index:`, with what frames it.


class Wanted(NamedTuple):
    """An output to send. `top` is the classification extension's k, or 0 for the plain tensor."""

    name: str
    top: int = 0
    binary: bool | None = None
    """Over HTTP. None leaves it to the request."""
    content_type: str | None = None


def output_metadata(served: Served, ids: bool) -> list[dict[str, Any]]:
    """`ids` says whether predictions are being logged."""
    model, typical = served.latest.model, served.typical
    forest = model.kind == "forest"
    if model.task == "classification":
        # Teaching can add classes to a forest too, but most are never taught.
        width = len(model.classes) if forest else -1
        outputs = [_metadata("label", "BYTES"), _metadata("probabilities", "FP32", width)]
    else:
        outputs = [_metadata("value", _datatype(typical.outputs), len(model.outcome.targets))]
    if (intervals := typical.intervals) is not None:
        outputs.append(_metadata("intervals", _datatype(intervals), *intervals.shape[1:]))
    if forest:
        outputs.append(_metadata(ATTRIBUTIONS, "FP32", math.prod(model.schema.part_shape)))
    else:
        outputs.append(_metadata("unusual", "FP32"))
    return [*outputs, _metadata("ids", "BYTES")] if ids else outputs


def _metadata(name: str, datatype: str, *shape: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [-1, *shape]}


def _datatype(numbers: Floats) -> str:
    return "FP64" if numbers.itemsize == 8 else "FP32"


@lru_cache
def usual_outputs(classes: bool, intervals: bool, ids: bool) -> list[Wanted]:
    """For a request that names none."""
    names = ["label", "probabilities"] if classes else ["value"]
    return list(map(Wanted, names + ["intervals"] * intervals + ["ids"] * ids))


def check_outputs(wanted: Sequence[Wanted], served: Served, ids: bool) -> None:
    known, seen = [each["name"] for each in output_metadata(served, ids)], set()
    for name, top, *_ in wanted:
        if name not in known:
            raise BadRequest(f"the model has no output {quoted(name)}; {choices(name, known)}")
        if name in seen:
            raise BadRequest(f"the output {name!r} is asked for twice")
        if top < 0:
            raise BadRequest("classification must be 0 or more")
        if top and name not in _RANKED:
            raise BadRequest(f"classification needs an output with columns, and {name!r} has none")
        seen.add(name)


def extra_bytes(wanted: Sequence[Wanted], served: Served) -> int:
    """The most that these outputs add to each row of a plain prediction."""
    extra, model = 0, served.latest.model
    for name, top, *_ in wanted:
        if name == ATTRIBUTIONS:
            parts = math.prod(model.schema.part_shape)
            extra += parts * NUMBER_BYTES + min(top, parts) * _RANK_BYTES
        elif top:
            extra += min(top, model.outcome.width) * _RANK_BYTES
            extra += sum(served.label_sizes(model)[:top])
    return extra


@lru_cache(16)
def class_names(classes: bytes) -> tuple[str, list[str]]:
    """From the classes as JSON: that JSON as text, and each class as a BYTES tensor has it."""
    return classes.decode(), [text_of(each) for each in orjson.loads(classes)]


def output(
    wanted: Wanted, predicted: Predicted, labels: Sequence[str], attributions: Floats | None
) -> Output:
    name, answers = wanted.name, predicted.answers
    numbers: Floats | None = answers.outputs
    if name == "label":
        assert answers.chosen is not None
        texts = list(map(labels.__getitem__, answers.chosen.tolist()))
        return Output(name, "BYTES", (len(texts),), texts)
    if name == "ids":
        return Output(name, "BYTES", (len(answers.outputs),), predicted.ids or [])
    if name == "unusual":
        numbers = np.asarray(answers.unusual, np.float32)
    elif name == "intervals":
        numbers = answers.intervals
    elif name == ATTRIBUTIONS:
        numbers, labels = attributions, ()
    assert numbers is not None
    if wanted.top:
        return Output(name, "BYTES", *_ranked(numbers, wanted.top, labels))
    return Output(name, _datatype(numbers), numbers.shape, numbers)


def one_cell_a_row(tensor: Output) -> Output:
    """For a data frame, which MLServer's codec builds with one column for each output."""
    name, shape, data = tensor.name, tensor.shape, tensor.data
    if math.prod(shape[1:]) == 1:
        return tensor
    rows = data if isinstance(data, np.ndarray) else np.array(data, object).reshape(shape)
    return Output(name, "BYTES", shape[:1], [to_json(row).decode() for row in rows], JSON_CELLS)


def _ranked(numbers: Floats, top: int, labels: Sequence[str]) -> tuple[tuple[int, ...], list[str]]:
    """A shape of (rows, top) and its texts, highest first: `value:index` or `value:index:label`."""
    order = np.argsort(-numbers, axis=1, kind="stable")[:, :top]
    ends = [f":{at}:{label}" for at, label in enumerate(labels)]
    ends = ends or [f":{at}" for at in range(numbers.shape[1])]
    highest = np.take_along_axis(numbers, order, axis=1).ravel().tolist()
    pairs = zip(highest, order.ravel().tolist(), strict=True)
    return order.shape, [f"{value:.7g}{ends[at]}" for value, at in pairs]
