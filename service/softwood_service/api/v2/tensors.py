"""The protocol's tensors: how inputs become a model's rows, and its answers become outputs."""

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.data.cells import text_of
from softwood.errors import choices, quoted
from softwood.labels import Label
from softwood.schema import Schema
from softwood_service.dataplane import Predicted
from softwood_service.errors import BadRequest
from softwood_service.rows import NUMBER_BYTES, to_json
from softwood_service.served import Served

Tensor = NDArray[Any]  # A BYTES tensor has dtype object: bytes if it came raw, else text.
Reader = Callable[[Any, np.dtype[Any], int], Tensor]
"""Makes a tensor of some data, given its dtype and how many values it ought to have."""

DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
JSON_CELLS = "pd_json"
"""MLServer's content type for a BYTES tensor whose every element is JSON."""
_LENGTH = struct.Struct("<I")


@dataclass(slots=True)
class Output:
    name: str
    datatype: str
    shape: Sequence[int]
    data: Floats | list[str]
    content_type: str | None = None

    def flat(self) -> Floats | list[str]:
        return self.data if isinstance(self.data, list) else self.data.ravel()

    def raw(self) -> bytes:
        if isinstance(self.data, list):
            # Labels repeat, so each distinct text is framed once.
            encoded = {text: text.encode() for text in set(self.data)}
            framed = {text: _LENGTH.pack(len(item)) + item for text, item in encoded.items()}
            return b"".join(map(framed.__getitem__, self.data))
        return self.data.astype(DATATYPES[self.datatype], copy=False).tobytes()


def add_input(
    tensors: dict[str, Tensor],
    name: str,
    datatype: str,
    shape: Sequence[int],
    read: Reader,
    data: Any,
    content_type: str | None,
) -> None:
    try:
        if name in tensors:
            raise ValueError("it is given twice")
        tensor = read(data, DATATYPES[datatype], count := math.prod(shape))
        if tensor.size != count:
            raise ValueError(f"its {tensor.size} values do not fill the shape {shape}")
        if content_type == JSON_CELLS:  # How PandasCodec writes objects that are not all text.
            tensor = np.fromiter(map(_json_cell, tensor.ravel()), object, count)
        tensors[name] = tensor.reshape(shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise BadRequest(f"input {quoted(name)}: {error}") from None


def from_json(data: Any, dtype: np.dtype[Any], _: int) -> Tensor:
    if not isinstance(data, list):
        raise ValueError("it needs a 'data' list, or the parameter binary_data_size")
    # NumPy is always given a dtype. Left to choose, it pads every value to the longest text.
    if dtype.kind == "f":
        # JSON has only one kind of float, and rounding it to the datatype would help nobody.
        try:  # Twice as fast, for a flat list with no gap.
            return np.frombuffer(struct.pack(f"{len(data)}d", *data))
        except struct.error:
            return np.array(data, np.float64)
    cells = np.array(data, dtype=object).ravel()
    kinds = set(map(type, cells))
    if kinds & {list, dict}:
        raise ValueError("its lists differ in length, or it holds an object")
    if dtype.kind == "O":
        return cells
    # Whole numbers stay whole, since they may be a category's codes.
    if kinds <= {int, bool} and (whole := np.array(cells.tolist())).dtype.kind in "biu":
        return whole
    return cells.astype(np.float64)


def from_raw(raw: bytes | memoryview, dtype: np.dtype[Any], count: int) -> Tensor:
    if dtype.kind != "O":
        if len(raw) != (needed := count * dtype.itemsize):
            raise ValueError(f"it has {len(raw)} bytes, and its shape and datatype need {needed}")
        return np.frombuffer(raw, "u1") != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype)
    items: list[bytes] = []
    raw, length_at, end = bytes(raw), _LENGTH.unpack_from, 0
    with suppress(struct.error):  # Too few items are refused with the shape.
        for _ in range(count):
            start = end + _LENGTH.size
            end = start + length_at(raw, end)[0]
            items.append(raw[start:end])
    if end != len(raw):
        raise ValueError(f"its {len(raw)} bytes are not {count} length-prefixed strings")
    return np.fromiter(items, object, len(items))


def _json_cell(text: Any) -> Any:
    if text in ("NaN", b"NaN"):
        return None
    # Checked first, so that no cell can unfold past the limits on a body's arrays and objects.
    if not isinstance(text, str | bytes) or text.lstrip()[:1] in ("[", "{", b"[", b"{"):
        raise ValueError(f"each element of {JSON_CELLS} must be the JSON of a single value")
    return orjson.loads(text)


def input_metadata(schema: Schema) -> list[dict[str, Any]]:
    codecs = [schema.codecs[at] for at in schema.positions] or schema.codecs
    return [
        {"name": codec.column.name, "datatype": codec.datatype, "shape": [-1, *codec.shape]}
        for codec in codecs
    ]


def rows_of(inputs: dict[str, Tensor], schema: Schema) -> Tensor | dict[str, Tensor]:
    """The tensors in a form that the schema parses."""
    if not inputs:
        raise BadRequest("the request has no inputs")
    name, first = next(iter(inputs.items()))
    if schema.pictures:
        if len(inputs) > 1:
            raise BadRequest(f"an image model takes one input, not {len(inputs)}")
        files = first.dtype.kind == "O" and first.shape[1:] == (1,)
        return first[:, 0] if files else first
    if len(inputs) == 1 and first.ndim == 2:
        is_column = first.shape[1] == 1 and any(name == each.name for each in schema.columns)
        if not is_column:
            return first
    columns = {name: _cells(name, tensor) for name, tensor in inputs.items()}
    # Clients turn None in a BYTES array into this word.
    gaps = [
        c.column.name for c in schema.codecs if not (c.encoded or "None" in c.column.categories)
    ]
    for name in columns.keys() & {*gaps, schema.reference}:
        if (cells := columns[name]).dtype.kind == "O":
            columns[name] = np.where((cells == "None") | (cells == b"None"), "", cells)
    return columns


def _cells(name: str, tensor: Tensor) -> Tensor:
    if tensor.shape[1:] not in ((), (1,)):
        raise BadRequest(
            f"input {quoted(name)} has the shape {list(tensor.shape)}; send one input of shape [n] "
            "or [n, 1] for each column, or a single input of shape [n, columns]"
        )
    return tensor.ravel()


ATTRIBUTIONS = "attributions"
SCIKIT_LEARN = ("predict", "predict_proba")
"""Outputs in the form that MLServer's scikit-learn runtime gives them, for its clients."""
_RANKED = ("probabilities", "value", ATTRIBUTIONS)
_RANK_BYTES = 24  # Of `value:index:`, with what frames it.


class Wanted(NamedTuple):
    """An output to send. `top` is the classification extension's k, or 0 for the plain tensor."""

    name: str
    top: int = 0
    binary: bool | None = None
    """Over HTTP. None leaves it to the request."""
    content_type: str | None = None


_VALUE, _LABEL, _PROBABILITIES = map(Wanted, ("value", "label", "probabilities"))


def output_metadata(served: Served, ids: bool) -> list[dict[str, Any]]:
    """`ids` says whether predictions are being logged."""
    model, typical = served.latest.model, served.typical
    forest = model.kind == "forest"
    if model.task == "classification":
        # Teaching can add classes to a forest too, but most are never taught.
        width = len(model.classes) if forest else -1
        outputs = [_metadata("label", "BYTES"), _metadata("probabilities", "FP32", width)]
    else:
        outputs = [_metadata("value", _datatype(typical.outputs), len(model.target_schema.targets))]
    if (intervals := typical.intervals) is not None:
        outputs.append(_metadata("intervals", _datatype(intervals), *intervals.shape[1:]))
    if forest:
        outputs.append(_metadata(ATTRIBUTIONS, "FP32", math.prod(model.schema.part_shape)))
    if not forest or served.bundled.state.memory.ids:
        outputs.append(_metadata("unusual", "FP32"))
    if model.promise:
        outputs.append(_metadata("confident", "BOOL"))
    if ids:
        outputs.append(_metadata("ids", "BYTES"))
    if model.task == "regression":
        return [*outputs, _metadata("predict", "FP64", len(model.target_schema.targets))]
    labels = _metadata("predict", _label_type(*model.classes), 1)
    return [*outputs, labels, _metadata("predict_proba", "FP64", width)]


def _metadata(name: str, datatype: str, *shape: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [-1, *shape]}


def _datatype(numbers: Floats) -> str:
    return "FP64" if numbers.itemsize == 8 else "FP32"


@lru_cache(64, typed=True)
def _label_type(*classes: Label) -> str:
    kind = np.array(classes).dtype.kind if classes else "U"
    return {"b": "BOOL", "i": "INT64", "f": "FP64"}.get(kind, "BYTES")


def usual_outputs(predicted: Predicted) -> list[Wanted]:
    """For a request that names none."""
    answers = predicted.answers
    wanted = [_VALUE] if answers.chosen is None else [_LABEL, _PROBABILITIES]
    if answers.intervals is not None:
        wanted.append(Wanted("intervals"))
    if answers.confident is not None:
        wanted.append(Wanted("confident"))
    if predicted.id_prefix:
        wanted.append(Wanted("ids"))
    return wanted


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
            extra += min(top, model.target_schema.width) * _RANK_BYTES
            extra += sum(served.reply_bytes(model).labels[:top])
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
    if name in SCIKIT_LEARN:
        return _as_scikit_learn(wanted, answers, labels)
    if name == "label":
        assert answers.chosen is not None
        texts = list(map(labels.__getitem__, answers.chosen.tolist()))
        return Output(name, "BYTES", (len(texts),), texts)
    if name == "ids":
        return Output(name, "BYTES", (len(answers.outputs),), predicted.ids())
    if name == "confident":
        return Output(name, "BOOL", (len(answers.outputs),), np.asarray(answers.confident))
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


def _as_scikit_learn(wanted: Wanted, answers: Answers, labels: Sequence[str]) -> Output:
    name, chosen = wanted.name, answers.chosen
    if name == "predict_proba" or chosen is None:
        return Output(name, "FP64", answers.outputs.shape, answers.outputs.astype(float), "np")
    if (datatype := _label_type(*answers.classes)) != "BYTES":
        return Output(name, datatype, (len(chosen), 1), np.array(answers.classes)[chosen], "np")
    texts = list(map(labels.__getitem__, chosen.tolist()))
    content_type = "str" if wanted.content_type == "str" else "np"
    return Output(name, datatype, (len(chosen), 1), texts, content_type)


def booster_scores(served: Served, answers: Answers) -> Floats:
    """(rows, outputs), but of two classes only the positive one's probability."""
    outputs = answers.outputs.astype(float)
    positive = served.bundled.target_schema.positive_index
    return outputs[:, [positive]] if len(answers.classes) == 2 else outputs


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
