"""How a model's rows and answers map to the protocol's input and output tensors."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.errors import choices, quoted
from softwood.inputs.cells import text_of
from softwood.model import Model
from softwood.schema import Schema
from softwood_service.api.v2.schemas import InferRequest
from softwood_service.api.v2.tensors import Output, Tensor, write_numbers, write_texts
from softwood_service.errors import BadRequest

ATTRIBUTIONS = "attributions"


class Wanted(NamedTuple):
    """An output to send. `top` is the classification extension's k, or 0 for the plain tensor."""

    name: str
    binary: bool
    top: int = 0


_USUAL = {
    (task, binary): [Wanted(name, binary) for name in names]
    for task, names in {
        "classification": ["label", "probabilities"],
        "regression": ["value"],
    }.items()
    for binary in (False, True)
}


def input_metadata(schema: Schema) -> list[dict[str, Any]]:
    if schema.image:
        return [_metadata("image", "FP32", *schema.image.shape)]
    return [
        _metadata(column.name, "FP64" if column.type == "number" else "BYTES")
        for column in schema.columns
    ]


def output_metadata(model: Model) -> list[dict[str, Any]]:
    # A boundary model has no attributions, and teaching can add to its classes.
    forest = model.kind == "forest"
    if model.classes:
        width = len(model.classes) if forest else -1
        outputs = [_metadata("label", "BYTES"), _metadata("probabilities", "FP32", width)]
    else:
        outputs = [_metadata("value", "FP32", len(model.outcome.targets))]
    if forest:
        image = model.schema.image
        width = image.height * image.width if image else model.schema.width
        outputs.append(_metadata(ATTRIBUTIONS, "FP32", width))
    else:
        outputs.append(_metadata("unusual", "FP32"))
    return outputs


def _metadata(name: str, datatype: str, *shape: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [-1, *shape]}


def index_entries(versions: Iterable[tuple[str, int, str | None]]) -> list[dict[str, str]]:
    return [
        {
            "name": name,
            "version": str(number),
            "state": "UNAVAILABLE" if reason else "READY",
            "reason": reason or "",
        }
        for name, number, reason in versions
    ]


def refuse_uploads(parameters: Iterable[str]) -> None:
    """Of a request to load a model."""
    if any(key == "config" or key.startswith("file:") for key in parameters):
        raise BadRequest(
            "files and configuration are not accepted; put a bundle in the models folder"
        )


def rows_of(inputs: dict[str, Tensor], schema: Schema) -> Tensor | dict[str, Tensor]:
    """The input tensors in a form that the schema parses."""
    name, first = next(iter(inputs.items()))
    if schema.image:
        if len(inputs) > 1:
            raise BadRequest(f"an image model takes one input, not {len(inputs)}")
        files = first.dtype.kind == "O" and first.shape[1:] == (1,)
        return first[:, 0] if files else first
    if len(inputs) == 1 and first.ndim == 2:
        is_column = first.shape[1] == 1 and any(name == each.name for each in schema.columns)
        if not is_column:
            return first
    columns = {name: _cells(name, tensor) for name, tensor in inputs.items()}
    for column in schema.columns:
        # Clients turn None in a BYTES array into this word.
        cells = columns.get(column.name)
        if cells is not None and cells.dtype.kind == "O" and "None" not in column.categories:
            columns[column.name] = np.where((cells == "None") | (cells == b"None"), "", cells)
    return columns


def _cells(name: str, tensor: Tensor) -> Tensor:
    if tensor.shape[1:] not in ((), (1,)):
        raise BadRequest(
            f"input {quoted(name)} has the shape {list(tensor.shape)}; send one input of shape [n] "
            "or [n, 1] for each column, or a single input of shape [n, columns]"
        )
    return tensor.ravel()


def wanted_outputs(message: InferRequest, model: Model) -> Sequence[Wanted]:
    binary = (message.get("parameters") or {}).get("binary_data_output", False)
    if not (requested := message.get("outputs")):
        return _USUAL[model.outcome.task, binary]
    known = [each["name"] for each in output_metadata(model)]
    wanted: dict[str, Wanted] = {}
    for output in requested:
        name, parameters = output["name"], output.get("parameters") or {}
        top = parameters.get("classification", 0)
        if name not in known:
            raise BadRequest(f"the model has no output {quoted(name)}; {choices(name, known)}")
        if name in wanted:
            raise BadRequest(f"the output {name!r} is asked for twice")
        if top and name in ("label", "unusual"):
            raise BadRequest(f"classification needs an output with columns, and {name!r} has none")
        wanted[name] = Wanted(name, parameters.get("binary_data", binary), top)
    return list(wanted.values())


def extra_numbers(outputs: Sequence[Wanted], model: Model) -> int:
    """About how many numbers' worth these outputs add to each row of a plain prediction."""
    extra = 0
    for name, _, top in outputs:
        if name == ATTRIBUTIONS:
            extra += 3 * min(top, model.schema.width) or model.schema.width
        elif top:
            extra += 3 * min(top, model.outcome.width)
    return extra


@lru_cache(64)
def class_names(classes: bytes) -> tuple[str, list[str]]:
    """From the classes as JSON: that JSON as text, and each class as a BYTES tensor has it."""
    return classes.decode(), [text_of(each) for each in orjson.loads(classes)]


def output(
    wanted: Wanted, answers: Answers, labels: Sequence[str], values: Floats, model: Model
) -> Output:
    name, binary, top = wanted
    if name == "label":
        assert answers.chosen is not None
        texts = list(map(labels.__getitem__, answers.chosen.tolist()))
        return write_texts(name, texts, (len(texts),), binary)
    numbers = answers.outputs
    if name == "unusual":
        numbers = np.asarray(answers.unusual, np.float32)
    elif name == ATTRIBUTIONS:
        shares = model.attribute_values(values, None)
        numbers, labels = shares.reshape(len(shares), math.prod(shares.shape[1:])), ()
    if top:
        return write_texts(name, *_ranked(numbers, top, labels), binary)
    return write_numbers(name, numbers, binary)


def _ranked(numbers: Floats, top: int, labels: Sequence[str]) -> tuple[list[str], tuple[int, ...]]:
    """(rows, top) texts and that shape. Highest first: `value:index`, or `value:index:label`."""
    order = np.argsort(-numbers, axis=1, kind="stable")[:, :top]
    ends = [f":{at}:{label}" for at, label in enumerate(labels)]
    ends = ends or [f":{at}" for at in range(numbers.shape[1])]
    highest = np.take_along_axis(numbers, order, axis=1).ravel().tolist()
    pairs = zip(highest, order.ravel().tolist(), strict=True)
    return [f"{value:.7g}{ends[at]}" for value, at in pairs], order.shape
