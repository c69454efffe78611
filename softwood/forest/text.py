"""A forest's explanation in words, for someone who has not read about the method."""

import numpy as np

from softwood.arrays import Floats
from softwood.display import number, percent, plain
from softwood.forest.explanations import ForestExplanation, Path, named_part
from softwood.schema import Schema

_BAR = 20


def contributions(
    explanation: ForestExplanation, schema: Schema, values: Floats, most: int
) -> list[tuple[str, float]]:
    """The largest attributions as ("column = value", amount), then the others as one."""
    given = explanation["attributions"]
    amounts = np.ravel(list(given.values()) if isinstance(given, dict) else given)
    order = np.argsort(-np.abs(amounts), kind="stable")
    shown, others = np.split(order, [most if len(order) > most + 1 else len(order)])
    listed = [
        (" = ".join(map(plain, named_part(schema, values, part))), float(amounts[part]))
        for part in shown
    ]
    if len(others):
        noun = "pixels" if schema.image else "columns"
        listed.append((f"{len(others)} other {noun}", float(amounts[others].sum())))
    return listed


def in_words(explanation: ForestExplanation, schema: Schema, values: Floats) -> str:
    target, probability = plain(explanation["target"]), explanation["probability"]
    prediction = explanation["prediction"]
    if probability is None:
        subject = target
        headline = f"Prediction: {target} = {number(explanation['output'])}"
    else:
        subject = f"the score for {target} (above 0 speaks for it, below 0 against)"
        headline = f"Prediction: {plain(prediction)}. {target} has a probability of "
        headline += f"{percent(probability)}."

    listed = contributions(explanation, schema, values, 8)
    largest = max(abs(amount) for _, amount in listed) or 1.0
    start = "an average row" if explanation["method"] == "wavelet" else "a typical row"
    table = [
        (start, number(explanation["baseline"]), ""),
        *(
            (
                name,
                number(amount, sign=True),
                "+-"[amount < 0] * round(abs(amount) / largest * _BAR),
            )
            for name, amount in listed
        ),
        ("this row", number(explanation["output"]), ""),
    ]
    width = max(len(name) for name, _, _ in table)
    lines = [headline, "", f"What makes up {subject}:"]
    lines += [f"  {name:<{width}}  {amount:>9}  {bar}".rstrip() for name, amount, bar in table]
    if explanation["method"] != "wavelet":
        remainder = number(explanation["remainder"])
        lines.append(f"  Estimated by permuting the columns, with a remainder of {remainder}.")
    if explanation["paths"]:
        lines += ["", "The forest is the mean of its trees. Those that count most for this row:"]
    for path in explanation["paths"]:
        lines += _path_lines(path)
    return "\n".join(lines)


def _path_lines(path: Path) -> list[str]:
    lines = [f"  Tree {path['tree']}"]
    for at, step in enumerate(path["steps"], 1):
        sign = 1 if step["direction"] == "right" else -1
        line = f"    {at}. goes {step['direction']} ({percent(step['probability'])})"
        for word, side in (("because", sign), ("despite", -sign)):
            reasons = [
                f"{plain(each['column'])} = {plain(each['value'])}"
                for each in step["because"]
                if each["push"] * side > 0
            ]
            line += f", {word} {' and '.join(reasons)}" if reasons else ""
        lines.append(line)
    arrives = percent(path["probability"])
    return [*lines, f"    Ends ({arrives}) at a leaf that says {number(path['value'])}."]
