"""How a model's rows and answers map to the protocol's input and output tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.cells import text_of
from softwood.errors import choices, quoted
from softwood.labels import Label
from softwood.model import Model
from softwood.schema import Schema
from softwood_service.failures import BadRequest
from softwood_service.options import whole_number
from softwood_service.replies import NUMBER_BYTES
from softwood_service.settings import Settings
from softwood_service.v2.tensors import Tensor, named_objects, parameters_of

ATTRIBUTIONS = "attributions"


@dataclass(slots=True)
class Wanted:
    """An output to send. `top` is the classification extension's k, or 0 for the plain tensor."""

    name: str
    binary: bool
    top: int = 0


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


def values_of(inputs: dict[str, Tensor], schema: Schema, settings: Settings) -> Floats:
    if not inputs:
        raise BadRequest("'inputs' is empty; the model's metadata lists what it takes")
    name, first = next(iter(inputs.items()))
    settings.check_rows(len(first), schema.width)
    if schema.image:
        if len(inputs) > 1:
            raise BadRequest(f"an image model takes one input, not {len(inputs)}")
        files = first.dtype.kind == "O" and first.shape[1:] == (1,)
        return schema.parse(first[:, 0] if files else first, settings.max_image_pixels)
    if len(inputs) == 1 and first.ndim == 2:
        is_column = first.shape[1] == 1 and any(name == each.name for each in schema.columns)
        if not is_column:
            return schema.parse(first)
    columns = {name: _cells(name, tensor) for name, tensor in inputs.items()}
    for column in schema.columns:
        # Clients turn None in a BYTES array into this word.
        cells = columns.get(column.name)
        if cells is not None and cells.dtype.kind == "O" and "None" not in column.categories:
            columns[column.name] = np.where((cells == "None") | (cells == b"None"), "", cells)
    return schema.parse(columns)


def _cells(name: str, tensor: Tensor) -> Tensor:
    if tensor.shape[1:] not in ((), (1,)):
        raise BadRequest(
            f"input {quoted(name)} has the shape {list(tensor.shape)}; send one input of shape [n] "
            "or [n, 1] for each column, or a single input of shape [n, columns]"
        )
    return tensor.ravel()


def wanted_outputs(message: dict[str, Any], model: Model) -> list[Wanted]:
    binary = parameters_of(message, "the request").get("binary_data_output") is True
    if message.get("outputs") in (None, []):
        names = ("label", "probabilities") if model.classes else ("value",)
        return [Wanted(name, binary) for name in names]
    known = [each["name"] for each in output_metadata(model)]
    wanted = []
    for name, given in named_objects(message["outputs"], "outputs").items():
        if name not in known:
            raise BadRequest(f"the model has no output {quoted(name)}; {choices(name, known)}")
        parameters = parameters_of(given, f"output {name!r}")
        top = whole_number(parameters.get("classification", 0), "classification")
        if top and name in ("label", "unusual"):
            raise BadRequest(f"classification needs an output with columns, and {name!r} has none")
        wanted.append(Wanted(name, parameters.get("binary_data", binary) is True, top))
    return wanted


def reply_bytes(wanted: Sequence[Wanted], rows: int, model: Model) -> int:
    """About how large the reply will be."""
    per_row = 0
    for each in wanted:
        width = len(model.classes) or len(model.outcome.targets)
        width = {"label": 1, "unusual": 1, ATTRIBUTIONS: model.schema.width}.get(each.name, width)
        per_row += 3 * min(each.top, width) if each.top else width
    return rows * per_row * NUMBER_BYTES


def output_tensor(wanted: Wanted, answers: Answers, values: Floats, model: Model) -> Tensor:
    if wanted.name == "label":
        assert answers.chosen is not None
        chosen = answers.chosen.tolist()
        texts = {at: text_of(answers.classes[at]) for at in set(chosen)}
        return np.array([texts[at] for at in chosen], dtype=object)
    if wanted.name == "unusual":
        assert answers.unusual is not None
        return answers.unusual.astype(np.float32)
    if wanted.name == ATTRIBUTIONS:
        shares = model.attribute_values(values, None).astype(np.float32)
        numbers = shares.reshape(len(shares), math.prod(shares.shape[1:]))
        return _ranked(numbers, wanted.top, ()) if wanted.top else numbers
    return _ranked(answers.outputs, wanted.top, answers.classes) if wanted.top else answers.outputs


def _ranked(numbers: Floats, top: int, labels: Sequence[Label]) -> Tensor:
    """(rows, top) texts, highest first: `value:index`, or `value:index:label`."""
    order = np.argsort(-numbers, axis=1, kind="stable")[:, :top]
    ends = [f":{at}:{text_of(label)}" for at, label in enumerate(labels)]
    ends = ends or [f":{at}" for at in range(numbers.shape[1])]
    highest = np.take_along_axis(numbers, order, axis=1).ravel().tolist()
    texts = [f"{value:.7g}{ends[at]}" for value, at in zip(highest, order.flat, strict=True)]
    return np.array(texts, dtype=object).reshape(order.shape)
