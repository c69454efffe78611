"""The summary tree in words: its conditions, one row's path, and the whole tree as rules."""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.display import number, percent, plain
from softwood.errors import UnsupportedError
from softwood.forest.graphs import Link
from softwood.forest.summary import Gate, Node, SummaryTree, Term
from softwood.labels import Label
from softwood.model import Model
from softwood.schema import Schema

# Not the `calendar` module's, which follow the machine's language.
_NAMES = {
    "weekday": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "month": "January February March April May June July August September October November "
    "December",
}


class Conditions:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def text(self, gate: Gate, right: bool, row: Floats | None = None) -> str:
        """What holds on one side of a gate. For a row, it says what that row's gaps count as."""
        if all(term.is_test for term in gate.terms):
            text = self._logic(gate, right, row)
        else:
            text = f"{self._sum(gate)} {'>' if right else '<='} {_exact(gate.threshold)}"
        gaps = [] if row is None else [term for term in gate.terms if np.isnan(row[term.slot])]
        for name, cell in self.fills(gaps).items():
            text += f" ({name} is missing, and counts as {cell})"
        return text

    def columns(self, gate: Gate) -> list[str]:
        return list(dict.fromkeys(self._column(term) for term in gate.terms))

    def fills(self, terms: list[Term]) -> dict[str, str]:
        """By column, what a gap counts as in these terms."""
        return {
            plain(self._column(term)): self._cell(term, term.fill)
            for term in terms
            if term.fill is not None
        }

    def _sum(self, gate: Gate) -> str:
        text = ""
        for term in gate.terms:
            size = _exact(abs(term.weight))
            if term.is_test:
                amount = f"({size} if {self._test(term, True)})"
            else:
                amount = self._name(term) if size == "1" else f"{size} * {self._name(term)}"
            text += f" {'-' if term.weight < 0 else '+'} {amount}"
        return text.removeprefix(" + ").strip()

    def _logic(self, gate: Gate, right: bool, row: Floats | None) -> str:
        """Tests alone read better as the least sets of them that are enough for this side."""
        terms = gate.terms
        wanted = [(term.weight > 0) == right for term in terms]
        enough: list[set[int]] = []
        for size in range(1, len(terms) + 1):
            for some in map(set, combinations(range(len(terms)), size)):
                total = sum(t.weight for at, t in enumerate(terms) if wanted[at] == (at in some))
                if (total > gate.threshold) == right and not any(s < some for s in enough):
                    enough.append(some)
        tests = [self._test(term, holds, row) for term, holds in zip(terms, wanted, strict=True)]
        if len(terms) > 1:
            tests = [f"({test})" if " or " in test or " nor " in test else test for test in tests]
        shared = set.intersection(*enough)
        ways = [[tests[at] for at in sorted(some - shared)] for some in enough]
        either = " or ".join(f"({' and '.join(way)})" if way[1:] else "".join(way) for way in ways)
        if not shared:
            return either
        return " and ".join([tests[at] for at in sorted(shared)] + [f"({either})"] * bool(either))

    def _test(self, term: Term, holds: bool, row: Floats | None = None) -> str:
        name = self._name(term)
        if term.above is not None:
            if term.cycle:
                return f"{name} {'>' if holds else '<='} {_exact(term.above)}"
            if (cell := self._cell(term, term.above)) in ("true", "false"):
                return f"{name} is {'true' if holds else 'false'}"
            return f"{name} {'>' if holds else '<='} {cell}"
        among, names = term.among or (), self._levels(term)
        if not holds and row is not None and not term.cycle and len(names) <= 2 * len(among):
            # The shorter list, unless the row is on neither: a gap, or an unseen category.
            column = self._schema.columns[int(self._schema.parts[term.slot])]
            codes = [*range(len(names)), *[None] * column.encoding.flag_missing]
            others = tuple(code for code in codes if code not in among)
            if row[term.slot] in others and len(others) <= len(among):
                among, holds = others, True
        *some, last = ("missing" if code is None else plain(names[code]) for code in among)
        if not some:
            return f"{name} is {last}" if holds else f"{name} is not {last}"
        listed = ", ".join(some)
        return (
            f"{name} is {listed} or {last}" if holds else f"{name} is neither {listed} nor {last}"
        )

    def _column(self, term: Term) -> str:
        if image := self._schema.image:
            return f"pixel{[int(at) for at in np.unravel_index(term.slot, image.shape)]}"
        return self._schema.columns[int(self._schema.parts[term.slot])].name

    def _name(self, term: Term) -> str:
        name = plain(self._column(term))
        return f"the {term.cycle} of {name}" if term.cycle else name

    def _levels(self, term: Term) -> tuple[str, ...]:
        if term.cycle:
            return tuple(_NAMES[term.cycle].split())
        return self._schema.columns[int(self._schema.parts[term.slot])].categories

    def _cell(self, term: Term, value: float) -> str:
        if self._schema.image:
            return _exact(value)
        cell = self._schema.codecs[self._schema.parts[term.slot]].write(value)
        return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _exact(number: float) -> str:
    """All the digits that there are, since what is printed must be what is computed."""
    return repr(number + 0.0).removesuffix(".0")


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
    """From 0 to 1: the share of the variance of the forest's output that this tree explains."""
    start: float
    start_probability: float | None
    output: float
    prediction: Label
    agrees: bool
    """False if the leaf has another class than the forest, moves the other way, or ends far off."""
    note: str
    """`fidelity` and `agrees` in plain words."""
    steps: list[SummaryStep]


class SummaryPaths:
    def __init__(self, tree: SummaryTree, bundle: Bundle) -> None:
        self._tree, self._target_schema, self._link = tree, bundle.target_schema, Link.of(bundle)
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
            own = int(self._target_schema.choose(np.array([leaf.probabilities]))[0])
            prediction = self._target_schema.classes[own]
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
        self.tree, self._target_schema, self._link = tree, bundle.target_schema, Link.of(bundle)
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
        if classes := self._target_schema.classes:
            at = int(self._target_schema.choose(np.array([node.probabilities]))[0])
            return (
                f"{plain(self._model.shown_label(classes[at]))} ({percent(node.probabilities[at])})"
            )
        outputs = (self._link.offset + node.output).tolist()
        digits = 12 if self._link.offset.any() else 7
        shown = f"{{:.{digits}g}}".format if self.tree.whole else number
        named = zip(self._target_schema.targets, outputs, strict=True)
        return ", ".join(
            f"{plain(name)} = {shown(answer_of(at, self._link))}" for name, at in named
        )

    def _below(self, node: Node, depth: int) -> Iterator[Rule]:
        for right in (True, False) if node.gate else ():
            assert node.gate
            child = node.children[right]
            yield Rule(depth, self._conditions.text(node.gate, right), child, self.answer(child))
            yield from self._below(child, depth + 1)
