"""A boundary model's explanation in words, for a terminal."""

from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.boundary.explanations import BoundaryExplanation
from softwood.boundary.nodes import Neighbour
from softwood.columns import ImageShape
from softwood.display import number, percent, plain
from softwood.lessons.text import example_lines, label_text
from softwood.schema import Schema

_CELLS = 8
_STEPS = 12
_SHADES = np.array(list(" .:*#"))
_SKETCH_WIDTH = 16


def in_words(explanation: BoundaryExplanation, schema: Schema, values: Floats) -> str:
    """`values`, (width,), are those of the row that is explained."""
    chance = explanation["probability"]
    certainty = "" if chance is None else f" ({percent(chance)})"
    deciding = explanation["nearest"][0]
    lines = [
        f"prediction: {label_text(explanation['prediction'])}{certainty}",
        f"  further from its nearest example than {explanation['unusual']:.0f}% of ordinary rows",
        f"  decided by {_node(deciding)}",
    ]
    if len(voters := explanation["nearest"]) > 1:
        agreeing = sum(step["label"] == explanation["prediction"] for step in voters)
        vote = "the weighted mean of" if chance is None else f"the vote of {agreeing} out of"
        lines[-1] += f", in {vote} {len(voters)} trees"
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
    return "\n".join([*lines, *example_lines(explanation, schema)])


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
