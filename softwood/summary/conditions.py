"""A gate as a condition in the columns' own units, which a person can check against a row."""

from itertools import combinations

import numpy as np

from softwood.arrays import Floats
from softwood.display import plain
from softwood.schema import Schema
from softwood.summary.tree import Gate, Term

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
