"""A row's path through the summary tree, as JSON, with a plain word on how far to trust it."""

from itertools import pairwise

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.display import plain
from softwood.forest.links import Link
from softwood.labels import Label
from softwood.summary.conditions import Conditions
from softwood.summary.tree import Node, SummaryTree

POOR = 0.6
"""Below this fidelity, a summary is called poor."""


class SummaryStep(TypedDict):
    """`share` of the training rows get this far. `output` and `probability` are their means."""

    condition: str
    columns: list[str]
    share: float
    output: float
    probability: float | None


class SummaryPath(TypedDict):
    """From `start`, the mean output of all training rows, to `output`, that of the row's leaf."""

    fidelity: float
    start: float
    start_probability: float | None
    output: float
    prediction: Label
    agrees: bool
    note: str
    steps: list[SummaryStep]


class SummaryPaths:
    def __init__(self, tree: SummaryTree, bundle: Bundle) -> None:
        self._tree, self._outcome, self._link = tree, bundle.outcome, Link.of(bundle)
        self._conditions = Conditions(bundle.schema)
        self._note = fidelity_note(tree, self._link)

    def __call__(
        self, values: Floats, targets: Ints, outputs: Floats, chosen: Ints | None
    ) -> list[SummaryPath]:
        """`outputs`, (rows,), are the forest's for these targets, without offset and exposure."""
        paths = {}
        for route, rows in self._tree.root.routes(values):
            for row in rows.tolist():
                answer = None if chosen is None else int(chosen[row])
                paths[row] = self._path(route, values[row], targets[row], outputs[row], answer)
        return [paths[row] for row in range(len(values))]

    def _path(
        self, route: list[Node], row: Floats, at: int, output: float, chosen: int | None
    ) -> SummaryPath:
        offset, leaf = float(self._link.offset[at]), route[-1]
        start, end = route[0].output[at], leaf.output[at]
        doubt = None
        if (end - start) * (output - start) < 0:
            doubt = "it moves the answer the other way"
        elif abs(end - output) > self._tree.spread[at]:
            doubt = "it ends far from the forest's answer"
        prediction: Label = float(answer_of(end + offset, self._link))
        if chosen is not None:
            own = int(self._outcome.choose(np.array([leaf.probabilities]))[0])
            prediction = self._outcome.classes[own]
            doubt = f"it would say {plain(prediction)}" if own != chosen else doubt
        note, agrees = self._note, doubt is None or self._tree.whole
        if not agrees and len(route) > 1:
            note += f" On this row it disagrees with the forest: {doubt}. Go by the reasons."
        return SummaryPath(
            fidelity=self._tree.fidelity,
            start=start + offset,
            start_probability=None if chosen is None else route[0].probabilities[at],
            output=end + offset,
            prediction=prediction,
            agrees=agrees,
            note=note,
            steps=[self._step(*pair, row, at) for pair in pairwise(route)],
        )

    def _step(self, node: Node, child: Node, row: Floats, at: int) -> SummaryStep:
        assert node.gate
        return SummaryStep(
            condition=self._conditions.text(node.gate, child is node.children[1], row),
            columns=self._conditions.columns(node.gate),
            share=child.share,
            output=child.output[at] + float(self._link.offset[at]),
            probability=child.probabilities[at] if child.probabilities else None,
        )


def answer_of(output: float, link: Link) -> float:
    """A regression output in the target's own units."""
    return float(np.exp(min(output, 700.0))) if link.scale == "log" else output


def fidelity_note(tree: SummaryTree, link: Link) -> str:
    if tree.whole:
        note = "These rules are the whole model."
    elif not tree.root.gate:
        note = "No short condition on the columns follows this forest's answers."
    else:
        share = f"{min(tree.fidelity, 0.99):.0%}"
        note = f"This summary tree accounts for {share} of the variation in the forest's answers."
        note += " That is a poor imitation: take it as a rough guide." * (tree.fidelity < POOR)
    return note + (f" It gives rates for one unit of {plain(link.exposure)}." * bool(link.exposure))
