"""Results as the Markdown tables that the docs quote."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def means(title: str, rows: Mapping[tuple[str, ...], Mapping[str, Sequence[float]]]) -> None:
    """Each row's measures, as means over the seeds."""
    measures = list(dict.fromkeys(measure for figures in rows.values() for measure in figures))

    def cell(figures: Sequence[float] | None) -> str:
        mean = fmean(figures) if figures else None
        return (
            ""
            if mean is None
            else f"{mean:,.0f}"
            if mean > 1000
            else f"{mean:.{3 if abs(mean) < 0.1 else 2}f}"
        )

    lines = [[*names, *(cell(each.get(name)) for name in measures)] for names, each in rows.items()]
    table([title, *[""] * (len(next(iter(rows))) - 1), *measures], lines)
