"""A forest's explanation in words, for someone who has not read about the method."""

import math
import textwrap
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.display import number, percent, plain
from softwood.forest.explaining.reasons import amounts_of
from softwood.forest.explanations import UNSEEN_TEXT, ForestExplanation, Path, Step
from softwood.lessons.text import example_lines
from softwood.schema import Schema
from softwood.summary.tree import SummaryTree

_BAR = 20
_WIDTH = 98
_STARTS = {"wavelet": "an average row", "permutation": "a typical row"}


def contributions(
    explanation: ForestExplanation, schema: Schema, values: Floats, most: int
) -> list[tuple[str, float]]:
    """The largest attributions as ("column = value", amount), the others as one, and lessons."""
    amounts = amounts_of(explanation)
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


def in_words(explanation: Any, schema: Schema, values: Floats, tree: SummaryTree | None) -> str:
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
    lines += example_lines(explanation, schema)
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
    return ["Its path:", *(lines if tree.root.gate else []), *(f"  {line}" for line in note)]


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
