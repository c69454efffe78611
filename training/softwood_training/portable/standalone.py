"""The whole file: what can be exported, its outputs, and a forest's part in between."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import helper

from softwood.boundary.model import BoundaryModel
from softwood.bundle import GRAPH
from softwood.errors import UnsupportedError, quoted
from softwood.forest.graphs import INTERVAL_GRAPH
from softwood.forest.model import ForestModel
from softwood.labels import Label
from softwood.model import Model
from softwood_training.export import OPSET
from softwood_training.portable import boundary
from softwood_training.portable.builder import Builder, Tensor, typed
from softwood_training.portable.inputs import ROWS, Inputs

_IR_VERSION = 8  # the oldest that has this opset, so that older runtimes open the file
_MOST_BYTES = 2**31 - 2**24


def standalone(model: Model) -> onnx.ModelProto:
    """Raises UnsupportedError, with the reason, for a model that one graph cannot stand for."""
    _check(model)
    prefix = "softwood/"
    while any(name.startswith(prefix) for name in model.columns):
        prefix = f"_{prefix}"
    g = Builder(prefix)
    inputs, width = Inputs(g, model.schema), model.outcome.width
    features, bounds = inputs.features(), None
    if isinstance(model, ForestModel):
        answers, chosen, bounds = _forest(g, model, inputs, features)
    else:
        assert isinstance(model, BoundaryModel)
        answers, chosen = boundary.answers(g, model, features)

    outputs: dict[str, tuple[Tensor, Any, list[int]]] = {}
    if chosen:
        labels = _labels(model.classes)
        outputs["label"] = g.Gather(labels, chosen), labels.dtype, []
        outputs["probabilities"] = answers, np.float32, [width]
    else:
        outputs["value"] = answers, np.float64, [width]
    if bounds:
        outputs["interval"] = bounds, np.float64, [width, 2]
    for name in outputs.keys() & set(model.columns):
        raise UnsupportedError(
            f"the column {quoted(name)} has the name of an output, and ONNX allows a name once: "
            "rename the column and train again"
        )
    declared = [
        typed(g.Identity(tensor, output=name), dtype, [ROWS, *shape])
        for name, (tensor, dtype, shape) in outputs.items()
    ]
    opsets = [helper.make_opsetid("", OPSET)]
    if any(node.domain for node in g.nodes):
        opsets.append(helper.make_opsetid("ai.onnx.ml", 2))
    exported = helper.make_model(
        g.graph(inputs.declared, declared),
        opset_imports=opsets,
        ir_version=_IR_VERSION,
        producer_name="softwood",
    )
    facts = {"classes": model.classes, "targets": model.outcome.targets}
    notes = {name: json.dumps(each) for name, each in facts.items() if each}
    helper.set_model_props(exported, notes | {"digest": model.digest})
    onnx.checker.check_model(exported)
    return exported


def _check(model: Model) -> None:
    for codec in model.schema.codecs:
        if codec.encoded:
            raise UnsupportedError(
                f"the {codec.column.type} in {quoted(codec.column.name)} cannot be exported: ONNX "
                "has no standard operators for its tokenizer or its decoding; use softwood serve"
            )
    if not model.state.as_trained:
        raise UnsupportedError(
            "a model with saved lessons or changed classes cannot be exported, since the file "
            "would answer without them; train again with the lessons' rows, and export that"
        )
    if not model.nodes:
        raise UnsupportedError("this model has no examples, so there is nothing to export")
    if sum(each.nbytes for each in model.bundle.arrays.values()) > _MOST_BYTES:
        raise UnsupportedError("this model is past the 2 GB that one ONNX file can hold")


def _forest(
    g: Builder, model: ForestModel, inputs: Inputs, features: Tensor
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The answers; the chosen classes, if there are classes; and any intervals."""
    graphs, outcome, link = model.bundle.graphs, model.outcome, model.graphs.link
    if model.summary and model.summary.whole:
        features = g.Concat(features, *map(inputs.decision, model.summary.gates), axis=1)
    answers = g.call(graphs[GRAPH], features)
    if outcome.classes:
        if outcome.threshold is None:
            return answers, g.ArgMax(answers, axis=1, keepdims=0), None
        at = outcome.positive_index
        positive = g.GreaterOrEqual(g.Gather(answers, at, axis=1), np.float32(outcome.threshold))
        return answers, g.Where(positive, at, 1 - at), None

    def linked(outputs: Tensor) -> Tensor:
        outputs = g.Add(g.cast(outputs, np.float64), link.offset)
        if not link.exposure:
            return outputs
        exposure = inputs.value(link.slot)
        return g.Mul(outputs, g.Where(g.IsNaN(exposure), 1.0, g.Max(exposure, 0.0)))

    answers = linked(answers)
    if INTERVAL_GRAPH not in graphs:
        return answers, None, None
    both = g.call(graphs[INTERVAL_GRAPH], features)
    both = g.Relu(both) if link.scale == "log" else both
    low, high = (linked(g.Slice(both, [side], [2 * outcome.width], [1], [2])) for side in (0, 1))
    sides = g.Min(low, answers), g.Max(high, answers)
    return answers, None, g.Concat(*(g.Unsqueeze(each, [2]) for each in sides), axis=2)


def _labels(classes: tuple[Label, ...]) -> np.typing.NDArray[Any]:
    """The classes in their own type, or as text if they have several."""
    if any(isinstance(each, str) for each in classes):
        return np.array(list(map(str, classes)), dtype=object)
    return np.array(classes)
