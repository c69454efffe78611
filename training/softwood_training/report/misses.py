"""The report's table of the rows that the model gets most wrong."""

import numpy as np

from softwood.arrays import Floats
from softwood.display import cell_text, number, percent, plain
from softwood_training.report.evidence import Evidence, Row

_MISSES = 10
_COLUMNS = 3


def worst_misses(evidence: Evidence, columns: list[str]) -> list[Row]:
    """With their cells in the first few of these columns. They go by the first target."""
    data, sizes = evidence.data, _sizes(evidence) * (evidence.weights > 0)
    worst = np.argsort(-sizes, kind="stable")[: min(_MISSES, np.count_nonzero(sizes))]
    shown = {name: evidence.position(name) for name in columns[:_COLUMNS]}
    rows = []
    for at, cells in zip(worst.tolist(), data.schema.part_cells(data.values[worst]), strict=True):
        row = {"row": f"{evidence.numbers[at]:,}", **_answer(evidence, at)}
        # The space keeps a column that is named like one of the other headings apart from it.
        rows.append(row | {f"{name} ": cell_text(cells[part]) for name, part in shown.items()})
    return rows


def _sizes(evidence: Evidence) -> Floats:
    """(rows,): how sure a wrong class was, or how far off a value is, in per cent if that fits."""
    answers, labels = evidence.answers, evidence.data.labels
    if answers.chosen is not None:
        sure = answers.outputs[np.arange(len(labels)), answers.chosen]
        return np.asarray(sure * (answers.chosen != labels))
    errors = np.abs(answers.outputs[:, 0] - labels[:, 0])
    return np.asarray(errors / labels[:, 0] if evidence.in_per_cent else errors)


def _answer(evidence: Evidence, at: int) -> Row:
    answers, label = evidence.answers, evidence.data.labels[at]
    if answers.chosen is not None:
        chosen = answers.chosen[at]
        return {
            "truth": plain(evidence.data.target_schema.classes[label]),
            "answer": plain(answers.classes[chosen]),
            "its probability": percent(answers.outputs[at, chosen]),
        }
    truth, answer = label[0], answers.outputs[at, 0]
    off = (
        f"{answer / truth - 1:+.0%}" if evidence.in_per_cent else number(answer - truth, sign=True)
    )
    row = {"truth": number(truth), "answer": number(answer), "off by": off}
    if answers.intervals is not None:
        row["interval"] = " to ".join(map(number, answers.intervals[at].ravel()[:2]))
    return row
