"""The summary tree in words: its conditions, one row's path, and its first gates as rules."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.data.codecs import Codec
from softwood.display import number, percent, plain
from softwood.errors import UnsupportedError
from softwood.forest.graphs import Link
from softwood.forest.summary import RULE_GATES, Cycle, Gate, SummaryTree, Term, Turn
from softwood.labels import Label
from softwood.model import Model
from softwood.schema import Schema

POOR = 0.6
"""Below this fidelity, a summary is called poor."""
_FAR_PROBABILITY = 0.25
_FAR_VALUE = 0.5  # standard deviations of the forest's output
_SLIGHT = 0.05  # of how far the output is from its mean
_TAUGHT = " Lessons have moved this answer since training, and the tree does not show them."
# Not the `calendar` module's, which follow the machine's language.
_NAMES = {
    "weekday": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "month": "January February March April May June July August September October November "
    "December",
}


_Test = tuple[Term, bool]
"""A term's test, and whether it holds."""


class Conditions:
    def __init__(self, schema: Schema, gates: Sequence[Gate]) -> None:
        self._schema, self._gates = schema, gates

    def text(self, turns: Sequence[Turn], row: Floats | None = None, known: bool = False) -> str:
        """What holds after one turn, or after several on one column.

        For a `row`, it says what that row's gaps count as. If the cell is `known` to be one of
        training's categories, the shorter list will do: those that it may be, or those it is not.
        """
        terms, gate = self.terms(turns), self._gates[turns[0].gate]
        if not all(term.is_test for term in terms):
            text = f"{self._sum(gate)} {'>' if turns[0].right else '<='} {_exact(gate.threshold)}"
        elif len(gate.terms) > 1:
            text = self._logic(gate, turns[0].right, known)
        else:
            pairs = zip(terms, turns, strict=True)
            tests = [(term, (term.weight > 0) == turn.right) for term, turn in pairs]
            if missing := [test for test in tests if test[0].among == (None,) and test[1]]:
                return self._test(*missing[0])
            text = " and ".join(self._merged(some, known) for some in _by_reading(tests))
        gaps = [] if row is None else [term for term in terms if np.isnan(row[term.slot])]
        for name, cell in self.fills(gaps).items():
            text += f" ({name} is missing, and counts as {cell})"
        return text

    def terms(self, turns: Sequence[Turn]) -> list[Term]:
        return [term for turn in turns for term in self._gates[turn.gate].terms]

    def columns(self, turns: Sequence[Turn]) -> list[str]:
        return list(dict.fromkeys(map(self._column, self.terms(turns))))

    def fills(self, terms: list[Term]) -> dict[str, str]:
        """By column, what a gap counts as in these terms."""
        return {
            plain(self._column(term)): self._cell(term, term.fill)
            for term in terms
            if term.fill is not None
        }

    def _merged(self, tests: list[_Test], known: bool) -> str:
        """Tests of one reading of a column, as one range or one list."""
        term = tests[0][0]
        if term.above is None:
            inside = [set(each.among or ()) for each, holds in tests if holds]
            outside = {code for each, holds in tests if not holds for code in each.among or ()}
            codes = set.intersection(*inside) - outside if inside else outside
            among = tuple(sorted(codes, key=lambda code: (code is None, code)))
            return self._test(term.model_copy(update={"among": among}), bool(inside), known)
        # A later gate on a column can only narrow its range.
        tightest = {holds: each for each, holds in tests}
        if len(tightest) == 1:
            return self._test(*tests[-1])
        return f"{self._bound(tightest[True])} < {self._test(tightest[False], False)}"

    def _sum(self, gate: Gate) -> str:
        """A gate of format 2."""
        text = ""
        for term in gate.terms:
            size = _exact(abs(term.weight))
            if term.is_test:
                amount = f"({size} if {self._test(term, True)})"
            else:
                amount = self._name(term) if size == "1" else f"{size} * {self._name(term)}"
            text += f" {'-' if term.weight < 0 else '+'} {amount}"
        return text.removeprefix(" + ").strip()

    def _logic(self, gate: Gate, right: bool, known: bool) -> str:
        """A gate of format 2 with several tests, as the least sets of them that are enough."""
        terms = gate.terms
        wanted = [(term.weight > 0) == right for term in terms]
        enough: list[set[int]] = []
        for size in range(1, len(terms) + 1):
            for some in map(set, combinations(range(len(terms)), size)):
                total = sum(t.weight for at, t in enumerate(terms) if wanted[at] == (at in some))
                if (total > gate.threshold) == right and not any(s < some for s in enough):
                    enough.append(some)
        tests = [self._test(term, holds, known) for term, holds in zip(terms, wanted, strict=True)]
        tests = [f"({test})" if " or " in test or " nor " in test else test for test in tests]
        shared = set.intersection(*enough)
        ways = [[tests[at] for at in sorted(some - shared)] for some in enough]
        either = " or ".join(f"({' and '.join(way)})" if way[1:] else "".join(way) for way in ways)
        if not shared:
            return either
        return " and ".join([tests[at] for at in sorted(shared)] + [f"({either})"] * bool(either))

    def _test(self, term: Term, holds: bool, known: bool = False) -> str:
        name = self._name(term)
        if term.above is not None:
            if (cell := self._bound(term)) in ("true", "false"):
                return f"{name} is {'true' if holds else 'false'}"
            return f"{name} {'>' if holds else '<='} {cell}"
        among, names = term.among or (), self._levels(term)
        if known and not holds and not term.cycle and 0 < len(names) <= 2 * len(among):
            codes = [*range(len(names)), *[None] * self._codec(term).column.encoding.flag_missing]
            others = tuple(code for code in codes if code not in among)
            if 0 < len(others) <= len(among):
                among, holds = others, True
        *some, last = ("missing" if code is None else plain(names[code]) for code in among)
        if not some:
            return f"{name} is {last}" if holds else f"{name} is not {last}"
        first, joint = ("is", "or") if holds else ("is neither", "nor")
        return f"{name} {first} {', '.join(some)} {joint} {last}"

    def _column(self, term: Term) -> str:
        if image := self._schema.image:
            return f"pixel{[int(at) for at in np.unravel_index(term.slot, image.shape)]}"
        return self._codec(term).column.name

    def _codec(self, term: Term) -> Codec:
        return self._schema.codecs[int(self._schema.parts[term.slot])]

    def _name(self, term: Term) -> str:
        name = plain(self._column(term))
        return f"the {term.cycle} of {name}" if term.cycle else name

    def _levels(self, term: Term) -> Sequence[str]:
        names = term.cycle and _NAMES[term.cycle].split()
        return names or self._codec(term).column.categories

    def _bound(self, term: Term) -> str:
        assert term.above is not None
        return _exact(term.above) if term.cycle else self._cell(term, term.above)

    def _cell(self, term: Term, value: float) -> str:
        if self._schema.image:
            return _exact(value)
        cell = self._codec(term).write(value)
        return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _by_reading(tests: list[_Test]) -> list[list[_Test]]:
    """A date is read whole and in parts. A number's range says already that it is not missing."""
    readings: dict[Cycle | None, list[_Test]] = {}
    filled = [test for test in tests if test[0].fill is not None]
    for term, holds in filled or tests:
        readings.setdefault(term.cycle, []).append((term, holds))
    return list(readings.values())


def _exact(number: float) -> str:
    """All the digits that there are, since what is printed must be what is computed."""
    return repr(number + 0.0).removesuffix(".0")


class SummaryStep(TypedDict):
    """`share` of the training rows meet this condition and all before it.

    `output` and `probability` are those rows' means.
    """

    condition: str
    columns: list[str]
    """The condition's one column. A bundle of format 2 may have up to three."""
    share: float
    output: float
    probability: float | None


class SummaryPath(TypedDict):
    """From `start`, the mean output of all training rows, to `output`, that of the row's leaf."""

    fidelity: float
    """From 0 to 1: the share of the variance of the forest's answers that this tree explains."""
    start: float
    start_probability: float | None
    output: float
    remainder: float
    """The last step: what all else about the row adds to `output`, to give the model's own."""
    prediction: Label
    agrees: bool
    """False if the leaf has another class than the model, moves the other way, or ends far off."""
    note: str
    """`fidelity` and `agrees` in plain words."""
    steps: list[SummaryStep]


class Explained(NamedTuple):
    """What is explained about some rows. Each array is (rows,)."""

    targets: Ints
    """Positions among the classes or targets that the forest was trained on; -1 for a new class."""
    outputs: Floats
    """With the link's offset and exposure, and with `shifts`."""
    shifts: Floats
    """What lessons add."""
    answers: Floats
    """The targets' probabilities or values."""
    predictions: list[Label | list[float]]
    intervals: Floats | None
    """(rows, 2)."""


class SummaryPaths:
    def __init__(self, tree: SummaryTree, bundle: Bundle) -> None:
        self._tree, self._schema, self._link = tree, bundle.schema, Link.of(bundle)
        self._target_schema = bundle.target_schema
        self._conditions = Conditions(bundle.schema, tree.gates)
        self._note = fidelity_note(tree, tree.fidelity, self._link)
        self._outputs = tree.outputs.astype(np.float64) + self._link.offset
        self._turns, self._usual_steps = cache(tree.conditions), cache(self._steps_to)

    def __call__(
        self, values: Floats, explained: Explained, classes: Sequence[Label]
    ) -> list[SummaryPath]:
        """`classes` are the present names of those that the forest was trained on."""
        tree, targets, leaves = self._tree, explained.targets, self._tree.ends(values)
        starts, ends = self._outputs[0, targets], self._outputs[leaves, targets]
        own = explained.outputs - self._link.log_exposure(values)
        if classes:
            chosen = self._target_schema.choose(tree.probabilities[leaves])
            said = [classes[each] for each in chosen.tolist()]
            # On the scale that is printed. A mean of log-odds can lie far from the mean chance.
            first, last = tree.probabilities[0, targets], tree.probabilities[leaves, targets]
            given = explained.answers
            far = np.abs(last - given) > _FAR_PROBABILITY
        else:
            said = self._link.values_of(ends).tolist()
            first, last, given = starts, ends, own
            far = np.abs(ends - own) > _FAR_VALUE * np.take(tree.spread, targets)
        doubts = np.where(far, "it ends far from the model's answer", "").astype(object)
        doubts[(last - first) * (given - first) < 0] = "it moves the answer the other way"
        if explained.intervals is not None:
            low, high = explained.intervals.T
            answers = self._link.values_of(ends) * self._link.exposures(values)
            doubts[(answers < low) | (answers > high)] = "it ends outside the model's interval"
        taught = np.abs(explained.shifts) > _SLIGHT * np.abs(own - starts)
        if tree.whole:
            doubts[~taught] = ""

        chances = tree.probabilities[0].tolist() or [None] * len(tree.spread)
        odd, categories, paths = np.isnan(values), self._schema.category_slots, []
        odd[:, categories] |= values[:, categories] < 0
        any_odd = np.asarray(odd.any(axis=1)).tolist()
        columns = (each.tolist() for each in (targets, leaves, starts, ends, doubts, taught))
        remainders = (explained.outputs - ends).tolist()
        for row, (at, leaf, start, end, doubt, moved) in enumerate(zip(*columns, strict=True)):
            if classes and said[row] != explained.predictions[row]:
                doubt = f"it would say {plain(said[row])}"
            note = self._note
            if doubt and tree.gates:
                note += f" On this row it disagrees with the model: {doubt}. Go by the reasons."
            steps = [step.copy() for step in self._usual_steps(leaf, at)]
            for step, turns in zip(steps, self._turns(leaf), strict=True):
                step["columns"] = step["columns"].copy()
                if any_odd[row] and any(odd[row, t.slot] for t in self._conditions.terms(turns)):
                    step["condition"] = self._conditions.text(turns, values[row])
            paths.append(
                SummaryPath(
                    fidelity=tree.fidelity,
                    start=start,
                    start_probability=chances[at],
                    output=end,
                    remainder=remainders[row],
                    prediction=said[row],
                    agrees=not doubt,
                    note=note + _TAUGHT if moved else note,
                    steps=steps,
                )
            )
        return paths

    def _steps_to(self, leaf: int, target: int) -> list[SummaryStep]:
        """For a row that has no gap or unseen category."""
        tree, classified = self._tree, bool(self._target_schema.classes)
        return [
            SummaryStep(
                condition=self._conditions.text(turns, known=True),
                columns=self._conditions.columns(turns),
                share=float(tree.shares[group]),
                output=float(self._outputs[group, target]),
                probability=float(tree.probabilities[group, target]) if classified else None,
            )
            for turns, group in zip(self._turns(leaf), tree.groups(leaf), strict=True)
        ]


def fidelity_note(tree: SummaryTree, fidelity: float, link: Link) -> str:
    if tree.whole:
        note = "These rules are the whole model."
    elif not tree.gates:
        note = "No short condition on the columns follows this forest's answers."
    else:
        share = f"{min(fidelity, 0.99):.0%}"
        note = f"This summary tree accounts for {share} of the variation in the forest's answers."
        note += " That is a poor imitation: take it as a rough guide." * (fidelity < POOR)
        note += " Its means are geometric." * (link.scale == "log")
    return note + (f" It gives rates for one unit of {plain(link.exposure)}." * bool(link.exposure))


class Rule(NamedTuple):
    """One node. The rules below it follow, one deeper."""

    depth: int
    condition: str
    node: int
    share: float
    answer: str
    last: bool
    """Whether no rule is below it."""


class Rules:
    """A distilled model's whole tree, or the first `RULE_GATES` gates of a summary tree."""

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
        self.gates = tree.gates if tree.whole else tree.gates[:RULE_GATES]
        self.fidelity = tree.rules_fidelity
        self._conditions = Conditions(bundle.schema, tree.gates)
        self.note = fidelity_note(tree, self.fidelity, self._link)
        if len(self.gates) < len(tree.gates):
            self.note += " A row's own path goes further down."
        if not model.state.as_trained:
            self.note += " The rules leave out what the model was taught after training."

    def __iter__(self) -> Iterator[Rule]:
        return self._below(0, 0)

    @property
    def gaps(self) -> str:
        """What the rules make of gaps and unseen categories."""
        terms = [term for gate in self.gates for term in gate.terms]
        fills = ", ".join(f"{name} {cell}" for name, cell in self._conditions.fills(terms).items())
        notes = [f"A missing cell counts as: {fills}."] * bool(fills)
        if any(term.among and not term.cycle for term in terms):
            notes.append("A category that training never saw is none of those named.")
        return " ".join(notes)

    def taken(self, row: Floats) -> list[int]:
        """The nodes that a row's (width,) values pass."""
        return self.tree.trees.path(int(self.tree.ends(row[None])[0]))

    def text(self) -> str:
        lines = [self.note, ""]
        for rule in self:
            indent = "    " * rule.depth
            lines.append(f"{indent}if {rule.condition}:")
            if rule.last:
                lines.append(f"{indent}    {rule.answer}; {percent(rule.share)} of rows")
        if not self.gates:
            lines.append(f"always {self._answer(0)}")
        return "\n".join([*lines, "", self.gaps]).rstrip()

    def _answer(self, node: int) -> str:
        if classes := self._target_schema.classes:
            chances = self.tree.probabilities[node]
            at = int(self._target_schema.choose(chances[None])[0])
            return f"{plain(self._model.shown_label(classes[at]))} ({percent(chances[at])})"
        values = self._link.values_of(self._link.offset + self.tree.outputs[node]).tolist()
        digits = 12 if self._link.offset.any() else 7
        shown = f"{{:.{digits}g}}".format if self.tree.whole else number
        named = zip(self._target_schema.targets, values, strict=True)
        return ", ".join(f"{plain(name)} = {shown(value)}" for name, value in named)

    def _below(self, node: int, depth: int) -> Iterator[Rule]:
        if node >= len(self.gates):
            return
        for right, child in ((True, self.tree.right[node]), (False, self.tree.left[node])):
            condition, share = self._conditions.text([Turn(node, right)]), self.tree.shares[child]
            last = child >= len(self.gates)
            yield Rule(depth, condition, child, float(share), self._answer(child), last)
            yield from self._below(child, depth + 1)
