"""The whole summary tree as rules that a person can follow by hand."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from softwood.display import number, percent, plain
from softwood.errors import UnsupportedError
from softwood.forest.links import Link
from softwood.model import Model
from softwood.summary.conditions import Conditions
from softwood.summary.paths import answer_of, fidelity_note
from softwood.summary.tree import Node, SummaryTree


class Rule(NamedTuple):
    """One node. The rules below it follow, one deeper."""

    depth: int
    condition: str
    node: Node
    answer: str


class Rules:
    def __init__(self, model: Model) -> None:
        bundle, self._model = model.bundle, model
        if bundle.kind != "forest":
            raise UnsupportedError(
                "a boundary model has examples and no rules; softwood distil makes rules of it"
            )
        if (tree := SummaryTree.of(bundle)) is None:
            raise UnsupportedError(
                "this forest has no summary tree; it gains one when it is trained again, or from "
                "softwood prune MODEL --keep 1 --data FILE --out DIR"
            )
        self.tree, self._outcome, self._link = tree, bundle.outcome, Link.of(bundle)
        self._conditions = Conditions(bundle.schema)
        self.note = fidelity_note(tree, self._link)
        if not model.state.as_trained:
            self.note += " The rules leave out what the model was taught after training."

    def __iter__(self) -> Iterator[Rule]:
        return self._below(self.tree.root, 0)

    @property
    def gaps(self) -> str:
        """What the rules make of gaps and unseen categories."""
        terms = [term for gate in self.tree.gates for term in gate.terms]
        fills = ", ".join(f"{name} {cell}" for name, cell in self._conditions.fills(terms).items())
        notes = [f"A missing cell counts as: {fills}."] * bool(fills)
        if any(term.among and not term.cycle for term in terms):
            notes.append("A category that training never saw is none of those named.")
        return " ".join(notes)

    def text(self) -> str:
        lines = [self.note, ""]
        for depth, condition, node, answer in self:
            lines.append(f"{'    ' * depth}if {condition}:")
            if not node.gate:
                lines.append(f"{'    ' * (depth + 1)}{answer}; {percent(node.share)} of rows")
        if not self.tree.root.gate:
            lines.append(f"always {self.answer(self.tree.root)}")
        return "\n".join([*lines, "", self.gaps]).rstrip()

    def answer(self, node: Node) -> str:
        if classes := self._outcome.classes:
            at = int(self._outcome.choose(np.array([node.probabilities]))[0])
            return (
                f"{plain(self._model.shown_label(classes[at]))} ({percent(node.probabilities[at])})"
            )
        outputs = (self._link.offset + node.output).tolist()
        digits = 12 if self._link.offset.any() else 7
        shown = f"{{:.{digits}g}}".format if self.tree.whole else number
        named = zip(self._outcome.targets, outputs, strict=True)
        return ", ".join(
            f"{plain(name)} = {shown(answer_of(at, self._link))}" for name, at in named
        )

    def _below(self, node: Node, depth: int) -> Iterator[Rule]:
        for right in (True, False) if node.gate else ():
            assert node.gate
            child = node.children[right]
            yield Rule(depth, self._conditions.text(node.gate, right), child, self.answer(child))
            yield from self._below(child, depth + 1)
