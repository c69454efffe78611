"""The summary tree's conditions in words."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from softwood.arrays import Floats
from softwood.display import plain
from softwood.forest.summary import Cycle, Gate, Term, Turn
from softwood.schema import Schema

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
            column = self._schema.columns[int(self._schema.parts[term.slot])]
            codes = [*range(len(names)), *[None] * column.encoding.flag_missing]
            others = tuple(code for code in codes if code not in among)
            if 0 < len(others) <= len(among):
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

    def _bound(self, term: Term) -> str:
        assert term.above is not None
        return _exact(term.above) if term.cycle else self._cell(term, term.above)

    def _cell(self, term: Term, value: float) -> str:
        if self._schema.image:
            return _exact(value)
        cell = self._schema.codecs[self._schema.parts[term.slot]].write(value)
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
