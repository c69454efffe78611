"""What each constant of the vote earns: a forest's figures on validation rows, with one left out.

python -m benchmarks.lessons.ablation --data DIR
"""

import warnings
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import numba
import numpy as np

import softwood
from benchmarks import report
from benchmarks.lessons import cases
from benchmarks.lessons.cases import Rows, error, mislabelled
from benchmarks.lessons.streams import Figures, calibration_error, new_policy, taught
from softwood.lessons import voting

WITHOUT = {
    "nothing": {},
    "support": {"ENOUGH_SUPPORT": 1e-9},
    "outdating": {"CONFLICTS": 1000},
    "near copies": {"NEARLY_SAME": 0.0},
    "selection": {"MOST_SELECTION": 1.0},
    "remembered labels": {"REMEMBERED_GAIN": 0.0},
    "a new class's own noise": {"USUAL_NOISE": 10.0},  # which is what adult's other classes have
    "sharpening": {},
}


@contextmanager
def changed(constants: dict[str, float]):
    """Compiled code holds the constants that it was compiled with."""
    with ExitStack() as stack:
        for name, value in constants.items():
            stack.enter_context(patch.object(voting, name, value))
        for name in ("_judge", "_weigh") if constants else ():
            compiled = numba.njit(getattr(voting, name).py_func, error_model="numpy")
            stack.enter_context(patch.object(voting, name, compiled))
        yield


def figures(letter, adult, letters: cases.Case, incomes: cases.Case, seed: int) -> Figures:
    noisy = taught(letter, mislabelled(letters.stream, 0.1, letters.first.y, seed)[0])[0]
    yield "letter, a tenth wrong: error", error(noisy, letters.scored)
    yield "calibration error", calibration_error(noisy, letters.scored)
    yield "only mistakes", error(taught(letter, letters.stream, True)[0], letters.scored)
    older, newer, scored = new_policy(letters)
    yield "changed policy", error(taught(taught(letter, older)[0], newer)[0], scored)
    odd = mislabelled(letters.stream[:100], 1, letters.first.y, seed)[0]
    yield "near copies", error(taught(letter, odd)[0], Rows(odd.x + 0.01, odd.y))
    yield "adult, only mistakes", error(taught(adult, incomes.stream, True)[0], incomes.scored)
    lessons, scored = (
        Rows(x := rows.x[rows.x["education"] == "Doctorate"], np.full(len(x), "new"))
        for rows in (incomes.stream, incomes.scored)
    )
    yield "a new class", error(taught(adult, lessons[:20])[0], scored)


def main() -> None:
    options = cases.parser(__doc__).parse_args()
    options.validation, rows = True, defaultdict(lambda: defaultdict(list))
    warnings.simplefilter("ignore", softwood.DataWarning)
    for name, constants in WITHOUT.items():
        with changed(constants):
            for seed in options.seeds:
                both = [cases.table_case(options, each, seed) for each in ("letter", "adult")]
                models = [
                    cases.trained(options.keep, e.name, "forest", seed, e.first) for e in both
                ]
                for model in models if name == "sharpening" else ():
                    memory = model.state.memory
                    memory = replace(memory, rule=memory.rule._replace(sharpness=1.0))
                    model.state = replace(model.state, memory=memory)
                for measure, figure in figures(*models, *both, seed):
                    rows[name,][measure].append(figure)
    report.means("without", rows)


if __name__ == "__main__":
    main()
