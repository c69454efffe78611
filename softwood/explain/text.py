"""Explanations in words: what `softwood explain` prints, and a notebook shows."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.columns import ImageShape
from softwood.display import Section, aligned, cell_text, number, percent, plain
from softwood.explain.boundary import BoundaryExplanation, Neighbour
from softwood.explain.counterfactuals import Counterfactual
from softwood.explain.forest import ForestExplanation
from softwood.explain.routes import Path, Step
from softwood.schema import UNSEEN_TEXT, Schema

STARTS = {"wavelet": "an average row", "permutation": "a typical row"}
LAST_STEP = "everything else about this row"
_TITLES = {"lessons": "Lessons that moved it:", "similar": "Similar training rows:"}
_BAR = 20
_WIDTH = 96
_COMPARED_COLUMNS = 7
_CELLS = 8
_STEPS = 12
_SHADES = np.array(list(" .:*#"))
_SKETCH_WIDTH = 16


def label_text(label: Any) -> str:
    if isinstance(label, list):
        return ", ".join(map(number, label))
    return number(label) if isinstance(label, float) else plain(label)


def contributions(
    explanation: ForestExplanation, schema: Schema, values: Floats, most: int
) -> list[tuple[str, float]]:
    """The largest attributions as ("column = value", amount), the others as one, and lessons."""
    given, (cells,) = explanation["attributions"], schema.part_cells(values[None])
    amounts = np.ravel(list(given.values()) if isinstance(given, dict) else given)
    order = np.argsort(-np.abs(amounts), kind="stable")
    shown, others = np.split(order, [most if len(order) > most + 1 else len(order)])
    listed = [(_named(schema.part_names[at], cells[at]), float(amounts[at])) for at in shown]
    if len(others):
        noun = "pixels" if schema.image else "columns"
        listed.append((f"{len(others)} other {noun}", float(amounts[others].sum())))
    if shift := explanation["lesson_shift"]:
        listed.append(("lessons", shift))
    return listed


def amount_text(explanation: ForestExplanation, amount: float) -> str:
    """A part of the output. A logarithm's is given as the factor that it stands for."""
    if explanation["scale"] == "log":
        return f"{math.expm1(min(amount, 700)):+,.1%}"
    return number(amount, sign=True)


def output_text(explanation: ForestExplanation, output: float) -> str:
    """A sum of such parts. A logarithm is given in the target's units."""
    return number(math.exp(min(output, 700)) if explanation["scale"] == "log" else output)


def answer_of(explanation: ForestExplanation) -> float:
    """The probability or the value that is explained."""
    output, probability = explanation["output"], explanation["probability"]
    if probability is not None:
        return probability
    return math.exp(min(output, 700)) if explanation["scale"] == "log" else output


def interval_text(explanation: ForestExplanation, settings: Mapping[str, Any]) -> str:
    """It begins with a comma, if there is an interval."""
    if "interval" not in explanation:
        return ""
    low, high = map(number, explanation["interval"])
    return f", with a {100 * settings['interval']:g}% interval from {low} to {high}"


def scale_text(explanation: ForestExplanation) -> str:
    """What the attributions make up."""
    target = plain(explanation["target"])
    return {
        "log-odds": f"the score for {target}, in log-odds",
        "log": f"{target}, as factors that multiply",
        "value": target,
    }[explanation["scale"]]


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


def step_answer(step: Step) -> str:
    """How a row answers a gate. Right is yes."""
    taken, other = ("yes", "no") if step["direction"] == "right" else ("no", "yes")
    if (chance := step["probability"]) >= 0.5:
        return f"{taken} ({percent(chance)})"
    return f"{other} ({percent(1 - chance)}), but the likeliest leaf is under {taken}"


def forest_in_words(
    explanation: ForestExplanation, schema: Schema, values: Floats, settings: Mapping[str, Any]
) -> list[Section]:
    """`values`, (width,), are those of the row that is explained, and `settings` the model's."""
    target, answer = plain(explanation["target"]), answer_of(explanation)
    if explanation["probability"] is None:
        title = f"{target} = {number(answer)}{interval_text(explanation, settings)}"
    else:
        chance = f"{target} has a probability of {percent(answer)}"
        title = f"{plain(explanation['prediction'])}. {chance}"
    sections, whole = [Section(f"Prediction: {title}.")], "distilled" in settings
    if explanation["summary"]:
        sections.append(_summary_section(explanation))
    if explanation["reasons"]:
        sections.append(Section("Reasons:", [[each] for each in explanation["reasons"]]))
    sections += _example_sections(explanation, schema)
    if explanation["probability"] is None or explanation["baseline_answer"]:  # a trained class
        sections.append(_attribution_section(explanation, schema, values))
    if explanation["paths"] and not whole:
        lines = [[line] for path in explanation["paths"] for line in _path_lines(explanation, path)]
        title = "The forest is the sum of its trees. Those that do most for this answer:"
        sections.append(Section(title, lines))
    return [*sections, *_asked_sections(explanation, schema, values)]


def _summary_section(explanation: ForestExplanation) -> Section:
    summary = explanation["summary"]
    shown = number if explanation["probability"] is None else percent
    assert summary
    table = [["rows", plain(explanation["target"]), ""]]
    table += [[percent(share), shown(at), text] for text, share, at in summary_steps(explanation)]
    if (own := shown(answer_of(explanation))) != table[-1][1]:
        table.append(["", own, LAST_STEP])
    note = [[line] for line in textwrap.wrap(summary["note"], _WIDTH)]
    return Section("Its path:", [*(table if summary["steps"] else []), *note], (0, 1))


def _attribution_section(explanation: ForestExplanation, schema: Schema, values: Floats) -> Section:
    listed = contributions(explanation, schema, values, 8)
    largest = max(abs(amount) for _, amount in listed) or 1.0
    table = [[STARTS[explanation["method"]], output_text(explanation, explanation["baseline"]), ""]]
    for name, amount in listed:
        bar = "+-"[amount < 0] * round(abs(amount) / largest * _BAR)
        table.append([name, amount_text(explanation, amount), bar])
    table.append(["this row", output_text(explanation, explanation["output"]), ""])
    if explanation["method"] != "wavelet":
        table.append(["Estimated by permuting the columns."])
    return Section(f"What makes up {scale_text(explanation)}:", table, (1,))


def _path_lines(explanation: ForestExplanation, path: Path) -> Iterator[str]:
    yield f"Tree {path['tree']} adds {amount_text(explanation, path['adds'])}. Its likeliest route:"
    for at, step in enumerate(path["steps"], 1):
        question = step["asks"] or "Go right?"
        yield f"  {at}. {question} This row: {step_answer(step)}."
        for word, way in ("Yes", 1), ("No", -1):
            causes = [each for each in step["because"] if each["push"] * way > 0]
            if cells := ", ".join(_named(each["column"], each["value"]) for each in causes):
                yield f"     {word} is likelier than usual with {cells}."


def _example_sections(explanation: Mapping[str, Any], schema: Schema) -> Iterator[Section]:
    texts = [] if schema.pictures else [each.column.name for each in schema.codecs if each.encoded]
    for key, title in _TITLES.items():
        lines = []
        for example in explanation.get(key, ()):
            share = f", {percent(example['share'])} of the vote" if "share" in example else ""
            label = label_text(example["label"])
            lines.append([f"{label} (example {plain(example['id'])}{share})"])
            row = example.get("row", {})
            lines += [[f"  {plain(row[name])}"] for name in texts if row.get(name)]
        if lines:
            yield Section(title, lines)


def _asked_sections(
    explanation: Mapping[str, Any], schema: Schema, values: Floats
) -> Iterator[Section]:
    if "words" in explanation:
        words = [f'"{plain(each["text"])}" {each["weight"]:+.2f}' for each in explanation["words"]]
        yield Section(f"Words that mattered: {', '.join(words[:6]) or 'none'}")
    if "counterfactual" in explanation:
        yield Section(_counterfactual_text(explanation["counterfactual"], schema, values))
    if found := explanation.get("neighbours"):
        table = _comparables(found, schema, values)
        yield Section("Comparable training rows, the nearest first:", table)


def _comparables(found: list[Neighbour], schema: Schema, values: Floats) -> list[list[str]]:
    labels = [label_text(each["label"]) for each in found]
    rows: list[Any] = [each["example"].get("row") for each in found]
    if schema.pictures or not all(rows):
        return [[each] for each in ("its label", *labels)]
    names = list(rows[0])[:_COMPARED_COLUMNS]
    rows = [*schema.rows(values[None], UNSEEN_TEXT), *rows]
    listed = zip(["this row", *labels], rows, strict=True)
    lines = [[label, *(cell_text(row[name]) for name in names)] for label, row in listed]
    return [["its label", *map(plain, names)], *lines]


def _counterfactual_text(found: Counterfactual | None, schema: Schema, values: Floats) -> str:
    if found is None:
        return "No change to those columns was found that is enough."
    own = dict(zip(schema.part_names, schema.part_cells(values[None])[0], strict=True))
    changes = " and ".join(
        f"{plain(name)} = {plain(str(cell))} instead of {cell_text(own[name])}"
        for name, cell in found["changes"].items()
    )
    chance = "" if found["probability"] is None else f" ({percent(found['probability'])})"
    answer = f"{label_text(found['prediction'])}{chance}"
    return f"With {changes or 'no change'}, the answer would be {answer}."


def _named(name: str, cell: object) -> str:
    """Text and photos have no cell to show."""
    return plain(name) if cell == "" else f"{plain(name)} = {cell_text(cell)}"


def boundary_in_words(
    explanation: BoundaryExplanation, schema: Schema, values: Floats
) -> list[Section]:
    """`values`, (width,), are those of the row that is explained."""
    chance = explanation["probability"]
    certainty = "" if chance is None else f" ({percent(chance)})"
    deciding = explanation["nearest"][0]
    lines = [
        f"further from its nearest example than {explanation['unusual']:.0f}% of ordinary rows",
        f"decided by {_node(deciding)}",
    ]
    if len(ends := explanation["nearest"]) > 1:
        agreeing = sum(step["label"] == explanation["prediction"] for step in ends)
        vote = "the weighted mean of" if chance is None else f"the vote of {agreeing} out of"
        lines[-1] += f", in {vote} {len(ends)} trees"
    if (row := deciding["example"].get("row")) is not None:
        if schema.image:
            lines += _sketches(schema.image, values, np.array(row))
        elif not schema.pictures:
            lines += _cells(schema.rows(values[None], UNSEEN_TEXT)[0], row)
    lines += [f"rather than {_node(rival)}" for rival in explanation["rivals"]]
    for path in explanation["paths"]:
        steps = [f"  {_node(step)}, {percent(step['probability'])}" for step in path["steps"]]
        if (hidden := len(steps) - _STEPS) > 1:
            steps[_STEPS // 2 : -_STEPS // 2] = [f"  ... {hidden:,} more steps"]
        lines += [f"path through tree {path['tree']}:", *steps]
    title = f"prediction: {label_text(explanation['prediction'])}{certainty}"
    own = Section(title, [[line] for line in lines])
    examples = _example_sections(explanation, schema)
    return [own, *examples, *_asked_sections(explanation, schema, values)]


def _node(step: Neighbour) -> str:
    held = f"{label_text(step['label'])}, example {plain(step['example']['id'])}"
    return f"node {step['node']} ({held}) at distance {number(step['distance'])}"


def _cells(own: Any, other: dict[str, Any]) -> list[str]:
    table = [(name, own[name], other[name]) for name in list(own)[:_CELLS]]
    lines = aligned([("", "this row", "the example"), *table]).splitlines()
    more = [f"... {len(own) - _CELLS:,} more columns"] * (len(own) > _CELLS)
    return [f"  {line}" for line in lines + more]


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
    return [f"  {mine:{len(columns)}}  {theirs}".rstrip() for mine, theirs in pairs]
