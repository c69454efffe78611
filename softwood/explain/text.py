"""Explanations in words: a forest's `reasons`, and what `softwood explain` prints."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column, ImageShape
from softwood.display import number, percent, plain
from softwood.explain.boundary import BoundaryExplanation, Neighbour
from softwood.explain.forest import UNSEEN_TEXT, ForestExplanation, Path, Step
from softwood.forest.summary import SummaryTree
from softwood.labels import TargetSchema
from softwood.schema import Schema

MOST_REASONS = 4
_LEAST_SHARE = 0.1  # of the largest amount
_UNUSUAL = 0.4  # standard deviations from the median, for a number to be called low or high


def _amounts_of(explanation: ForestExplanation) -> Floats:
    """(parts,): the attributions."""
    given = explanation["attributions"]
    return np.ravel(list(given.values()) if isinstance(given, dict) else given)


class Reasons:
    """The largest attributions as sentences, each tied to the answer that was given."""

    def __init__(self, schema: Schema, target_schema: TargetSchema) -> None:
        self._schema, self._target_schema = schema, target_schema

    def __call__(self, explanation: ForestExplanation, row: Floats) -> list[str]:
        amounts = np.append(_amounts_of(explanation), explanation["lesson_shift"])
        order = np.argsort(-np.abs(amounts), kind="stable")[:MOST_REASONS].tolist()
        reasons: list[str] = []
        for part, amount in zip(order, amounts[order].tolist(), strict=True):
            if abs(amount) > _LEAST_SHARE * abs(amounts[order[0]]):
                taught = part == len(amounts) - 1
                cause = "What was taught since training" if taught else self._cause(row, part)
                effect = f"{'raises' if amount > 0 else 'lowers'} {self._subject(explanation)}"
                most = "" if reasons else " most"
                reasons.append(f"{cause} {effect}{most}{_size(explanation, amount)}.")
        gaps = self._unexpected_gaps(row)
        return reasons[: MOST_REASONS - len(gaps)] + gaps

    def _unexpected_gaps(self, row: Floats) -> list[str]:
        """Such a gap counts as an average value, so its attribution hides how much it matters."""
        schema = self._schema
        slots = [slot for slot in schema.stand_ins if math.isnan(row[slot])]
        if not slots:
            return []
        names = ", ".join(plain(schema.columns[schema.parts[slot]].name) for slot in slots[:5])
        names += f" and {len(slots) - 5:,} more" if len(slots) > 5 else ""
        said = (
            "is missing, as it never was" if len(slots) == 1 else "are missing, as they never were"
        )
        return [f"{names} {said} in training: the answer may be far off."]

    def _cause(self, row: Floats, part: int) -> str:
        schema = self._schema
        name, cell = schema.named_part(row, part, UNSEEN_TEXT)
        name, value = plain(name), float(row[0 if schema.image else schema.slots[part].start])
        codec = schema.codecs[0 if schema.image else part]
        if math.isnan(value):
            return f"{name} is missing: this"
        if codec.encoded:
            said = "The text" if name.casefold() == "text" else f"What {name} says"
            return "The photo" if codec.bare else said
        if cell is UNSEEN_TEXT:
            return f"{name} is a category that training never saw: this"
        shown = str(cell).lower() if isinstance(cell, bool) else plain(cell)
        if codec.ordered and codec.datatype == "FP64" and _is_unusual(value, codec.column):
            shown = f"{'high' if value > codec.column.typical else 'low'} ({shown})"
        return f"{name} is {shown}: this"

    def _subject(self, explanation: ForestExplanation) -> str:
        target = explanation["target"]
        if explanation["probability"] is None:
            return plain(target)
        if isinstance(target, str):
            return f"the chance of {plain(target)}"
        return f"the chance that {plain(self._target_schema.targets[0])} is {plain(target).lower()}"


def _is_unusual(value: float, column: Column) -> bool:
    encoding = column.encoding
    if not encoding.ramps or encoding.scale[0] == 1:  # it is not standardised: a flag, say
        return False
    low, high = encoding.ramps[0]
    return abs(value - column.typical) > _UNUSUAL * (high - low) / encoding.scale[0]


def _size(explanation: ForestExplanation, amount: float) -> str:
    """The answer, beside this amount or what is left of the answer without it."""
    output, chance = explanation["output"], explanation["probability"]
    if chance is not None:
        sure = min(max(chance, 1e-12), 1 - 1e-7)
        odds = math.log(sure / (1 - sure)) - amount
        given, other = percent(sure), percent(1 / (1 + math.exp(-min(max(odds, -30), 30))))
    elif explanation["scale"] == "log":
        given, other = (number(math.exp(min(each, 700))) for each in (output, output - amount))
    else:
        return f" (by {number(abs(amount))}; the answer is {number(output)})"
    return "" if given == other else f" ({given}, against {other} without it)"


_TITLES = {"lessons": "Lessons that moved it", "similar": "Similar training rows"}


def _example_lines(explanation: Mapping[str, Any], schema: Schema) -> list[str]:
    texts = [] if schema.pictures else [each.column.name for each in schema.codecs if each.encoded]
    lines = []
    for key, title in _TITLES.items():
        lines += ["", f"{title}:"] if explanation.get(key) else []
        for example in explanation.get(key, ()):
            share = f", {percent(example['share'])} of the vote" if "share" in example else ""
            lines.append(
                f"  {label_text(example['label'])} (example {plain(example['id'])}{share})"
            )
            row = example.get("row", {})
            lines += [f"    {plain(row[name])}" for name in texts if row.get(name)]
    return lines


def label_text(label: Any) -> str:
    if isinstance(label, list):
        return ", ".join(map(number, label))
    return number(label) if isinstance(label, float) else plain(label)


_BAR = 20
_WIDTH = 98
_STARTS = {"wavelet": "an average row", "permutation": "a typical row"}


def contributions(
    explanation: ForestExplanation, schema: Schema, values: Floats, most: int
) -> list[tuple[str, float]]:
    """The largest attributions as ("column = value", amount), the others as one, and lessons."""
    amounts = _amounts_of(explanation)
    order = np.argsort(-np.abs(amounts), kind="stable")
    shown, others = np.split(order, [most if len(order) > most + 1 else len(order)])
    listed = [(_part_text(schema, values, part), float(amounts[part])) for part in shown]
    if len(others):
        noun = "pixels" if schema.image else "columns"
        listed.append((f"{len(others)} other {noun}", float(amounts[others].sum())))
    if shift := explanation["lesson_shift"]:
        listed.append(("lessons", shift))
    return listed


def summary_steps(explanation: ForestExplanation) -> list[tuple[str, float, float]]:
    """The root and each step of the summary path: its condition, its share of rows, its answer."""
    summary = explanation["summary"]
    assert summary is not None
    steps = [("all training rows", 1.0, summary["start"], summary["start_probability"])]
    steps += [(s["condition"], s["share"], s["output"], s["probability"]) for s in summary["steps"]]
    linked = math.exp if explanation["scale"] == "log" else float
    return [
        (text, share, linked(output) if chance is None else chance)
        for text, share, output, chance in steps
    ]


def value_of(explanation: ForestExplanation) -> float:
    """The answer for a regression target."""
    output = explanation["output"]
    return math.exp(output) if explanation["scale"] == "log" else output


def scale_text(explanation: ForestExplanation) -> str:
    """What the attributions add up to."""
    target = plain(explanation["target"])
    return {
        "log-odds": f"the score for {target}, in log-odds",
        "log": f"the logarithm of {target}",
        "value": target,
    }[explanation["scale"]]


def forest_in_words(
    explanation: Any, schema: Schema, values: Floats, tree: SummaryTree | None
) -> str:
    target, probability = plain(explanation["target"]), explanation["probability"]
    if probability is None:
        lines = [f"Prediction: {target} = {number(value_of(explanation))}"]
    else:
        chance = f"{target} has a probability of {percent(probability)}"
        lines = [f"Prediction: {plain(explanation['prediction'])}. {chance}."]
    if tree and explanation["summary"]:
        lines += ["", *_summary_lines(explanation, tree)]
    if explanation["reasons"]:
        lines += ["", "Reasons:", *(f"  {reason}" for reason in explanation["reasons"])]
    lines += _example_lines(explanation, schema)
    lines += ["", *_attribution_lines(explanation, schema, values)]
    if explanation["paths"] and not (tree and tree.whole):
        lines += ["", "The forest is the sum of its trees. Those that do most for this answer:"]
        lines += [line for path in explanation["paths"] for line in _path_lines(path, schema)]
    return "\n".join(lines)


def pushing(step: Step, schema: Schema, way: int = 1) -> list[str]:
    """The columns that push the way the step goes, or with -1 against it, as "column = value"."""
    sign = way if step["direction"] == "right" else -way
    encoded = {codec.column.name for codec in schema.codecs if codec.encoded}
    return [
        plain(each["column"]) + f" = {plain(each['value'])}" * (each["column"] not in encoded)
        for each in step["because"]
        if each["push"] * sign > 0
    ]


def _summary_lines(explanation: ForestExplanation, tree: SummaryTree) -> list[str]:
    assert explanation["summary"]
    target, classes = plain(explanation["target"]), explanation["probability"] is not None
    table = [("rows", target, "")]
    table += [
        (percent(share), percent(answer) if classes else number(answer), condition)
        for condition, share, answer in summary_steps(explanation)
    ]
    width = max(len(answer) for _, answer, _ in table)
    lines = [f"  {share:>6}  {answer:>{width}}  {text}".rstrip() for share, answer, text in table]
    note = textwrap.wrap(explanation["summary"]["note"], _WIDTH)
    return ["Its path:", *(lines if tree.gates else []), *(f"  {line}" for line in note)]


def _attribution_lines(explanation: ForestExplanation, schema: Schema, values: Floats) -> list[str]:
    listed = contributions(explanation, schema, values, 8)
    largest = max(abs(amount) for _, amount in listed) or 1.0
    table = [(_STARTS[explanation["method"]], number(explanation["baseline"]), "")]
    for name, amount in listed:
        bar = "+-"[amount < 0] * round(abs(amount) / largest * _BAR)
        table.append((name, number(amount, sign=True), bar))
    table.append(("this row", number(explanation["output"]), ""))
    width = max(len(name) for name, _, _ in table)
    lines = [f"What makes up {scale_text(explanation)}:"]
    lines += [f"  {name:<{width}}  {amount:>9}  {bar}".rstrip() for name, amount, bar in table]
    return lines + ["  Estimated by permuting the columns."] * (explanation["method"] != "wavelet")


def _path_lines(path: Path, schema: Schema) -> list[str]:
    lines = [f"  Tree {path['tree']} adds {number(path['adds'], sign=True)}. Its likeliest route:"]
    for at, step in enumerate(path["steps"], 1):
        line = f"    {at}. goes {step['direction']} ({percent(step['probability'])})"
        because, despite = pushing(step, schema), pushing(step, schema, -1)
        line += f", because {' and '.join(because)}" if because else ", as is usual here"
        lines.append(line + f", despite {' and '.join(despite)}" * bool(despite))
    return lines


def _part_text(schema: Schema, values: Floats, part: int) -> str:
    name, cell = schema.named_part(values, part, UNSEEN_TEXT)
    if not schema.image and schema.codecs[part].encoded:
        return plain(name)
    return f"{plain(name)} = {plain(cell)}"


_CELLS = 8
_STEPS = 12
_SHADES = np.array(list(" .:*#"))
_SKETCH_WIDTH = 16


def boundary_in_words(explanation: BoundaryExplanation, schema: Schema, values: Floats) -> str:
    """`values`, (width,), are those of the row that is explained."""
    chance = explanation["probability"]
    certainty = "" if chance is None else f" ({percent(chance)})"
    deciding = explanation["nearest"][0]
    lines = [
        f"prediction: {label_text(explanation['prediction'])}{certainty}",
        f"  further from its nearest example than {explanation['unusual']:.0f}% of ordinary rows",
        f"  decided by {_node(deciding)}",
    ]
    if len(ends := explanation["nearest"]) > 1:
        agreeing = sum(step["label"] == explanation["prediction"] for step in ends)
        vote = "the weighted mean of" if chance is None else f"the vote of {agreeing} out of"
        lines[-1] += f", in {vote} {len(ends)} trees"
    if (row := deciding["example"].get("row")) is not None:
        if schema.image:
            lines += _sketches(schema.image, values, np.array(row))
        elif not schema.pictures:
            lines += _cells(schema.rows(values[None])[0], row)
    lines += [f"  rather than {_node(rival)}" for rival in explanation["rivals"]]
    for path in explanation["paths"]:
        steps = [f"    {_node(step)}, {percent(step['probability'])}" for step in path["steps"]]
        if (hidden := len(steps) - _STEPS) > 1:
            steps[_STEPS // 2 : -_STEPS // 2] = [f"    ... {hidden:,} more steps"]
        lines += [f"  path through tree {path['tree']}:", *steps]
    return "\n".join([*lines, *_example_lines(explanation, schema)])


def _node(step: Neighbour) -> str:
    held = f"{label_text(step['label'])}, example {plain(step['example']['id'])}"
    return f"node {step['node']} ({held}) at distance {number(step['distance'])}"


def _cells(own: Any, other: dict[str, Any]) -> list[str]:
    table = [("", "this row", "the example")]
    table += [(plain(name), plain(own[name]), plain(other[name])) for name in list(own)[:_CELLS]]
    first, second = (max(len(line[at]) for line in table) for at in (0, 1))
    lines = [f"    {name:{first}}  {mine:{second}}  {theirs}" for name, mine, theirs in table]
    more = len(own) - _CELLS
    return lines + [f"    ... {more:,} more columns"] * (more > 0)


def _sketches(image: ImageShape, *pictures: Floats) -> list[str]:
    """The row and the example side by side, in characters twice as tall as they are wide."""
    columns = np.linspace(0, image.width - 1, 2 * _SKETCH_WIDTH).round().astype(int)
    lines = np.linspace(0, image.height - 1, _SKETCH_WIDTH - 2).round().astype(int)
    sketches = []
    for picture in pictures:
        grey = picture.reshape(image.height, image.width, -1).mean(axis=2)[lines][:, columns]
        ink = np.abs(grey - image.background) / (image.high - image.low)
        shades = _SHADES[(ink.clip(0, 1) * (len(_SHADES) - 1)).round().astype(int)]
        sketches.append(["".join(line) for line in shades])
    pairs = [("this row", "the example"), *zip(*sketches, strict=True)]
    return [f"    {mine:{len(columns)}}  {theirs}".rstrip() for mine, theirs in pairs]
