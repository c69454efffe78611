"""What each part of the vote earns: a forest's figures on validation rows, with one left out.

python -m benchmarks.lessons.ablation --data DIR
"""

import warnings
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import product
from unittest.mock import patch

import numba
import numpy as np

import softwood
from benchmarks import report
from benchmarks.lessons import cases
from benchmarks.lessons.cases import Rows, error, mislabelled
from benchmarks.lessons.streams import Figures, calibration_error, new_policy, taught
from softwood.lessons import state, voting
from softwood.lessons.index import NEIGHBOURS
from softwood_training import finishing


def without_mixing(*arguments, tuned=finishing._tuned_rule):
    rule, nearest = tuned(*arguments)
    return rule._replace(mixing=1.0), nearest


WITHOUT = {
    "nothing": {},
    "support": {"ENOUGH_SUPPORT": 1e-9},
    "outdating": {"CONFLICTS": 1000},
    "streaks": {"streaks": lambda codes, residuals: np.zeros(len(codes))},
    "near copies": {"NEARLY_SAME": 0.0},
    "selection": {"selection": lambda examples, rule: 1.0},
    "sharpening": {"SHARPENING": np.inf},
    "mixing": {"_tuned_rule": without_mixing},
    "nearness": {"NEAR": NEIGHBOURS},
    "the least noise": {"LEAST_NOISE": 1e-3},
    "the noise's limit": {"NOISE_LIMIT": np.inf},
    "its exponent": {"CLASS_EXPONENT": 1},
}


@contextmanager
def changed(values: dict):
    """In each module that uses them. Compiled code holds the constants that it was made with."""
    with ExitStack() as stack:
        for module in (voting, state, finishing):
            for name in values.keys() & vars(module):
                stack.enter_context(patch.object(module, name, values[name]))
        if values.keys() & {"ENOUGH_SUPPORT", "CONFLICTS", "NEARLY_SAME", "LEAST_NOISE"}:
            for name in ("_judge", "_weigh"):
                compiled = numba.njit(getattr(voting, name).py_func, error_model="numpy")
                stack.enter_context(patch.object(voting, name, compiled))
        yield


def on_letter(model, case: cases.Case, seed: int) -> Figures:
    yield "letter: 200 lessons", error(taught(model, case.stream[:200])[0], case.scored)
    noisy = taught(model, mislabelled(case.stream, 0.1, case.first.y, seed)[0])[0]
    yield "a tenth wrong", error(noisy, case.scored)
    yield "its calibration error", calibration_error(noisy, case.scored)
    yield "only mistakes", error(taught(model, case.stream, True)[0], case.scored)
    older, newer, scored = new_policy(case)
    yield "changed policy", error(taught(taught(model, older)[0], newer)[0], scored)
    odd = mislabelled(case.stream[:100], 1, case.first.y, seed)[0]
    yield "near copies", error(taught(model, odd)[0], Rows(odd.x + 0.01, odd.y))


def on_adult(model, case: cases.Case, seed: int) -> Figures:
    yield "adult: only mistakes", error(taught(model, case.stream, True)[0], case.scored)
    by_label = case.stream[np.argsort(case.stream.y, kind="stable")]
    yield "sorted by label", error(taught(model, by_label)[0], case.scored)


def on_satimage(model, case: cases.Case, seed: int) -> Figures:
    yield "satimage: mistakes", error(taught(model, case.stream, True)[0], case.scored)
    _, newer, scored = new_policy(case)
    yield "a new policy", error(taught(model, newer)[0], scored)


def on_pendigits(model, case: cases.Case, seed: int) -> Figures:
    _, newer, scored = new_policy(case)
    yield "pendigits: a new policy", error(taught(model, newer)[0], scored)


def on_smooth(model, case: cases.Case, seed: int) -> Figures:
    yield "smooth: all taught", error(taught(model, case.stream)[0], case.scored)


def main() -> None:
    options = cases.parser(__doc__).parse_args()
    options.validation, rows = True, defaultdict(lambda: defaultdict(list))
    warnings.simplefilter("ignore", softwood.DataWarning)
    measures = {"letter": on_letter, "adult": on_adult, "satimage": on_satimage}
    measures |= {"pendigits": on_pendigits, "smooth": on_smooth}
    measures = {name: measures[name] for name in options.only or measures}
    for part, values in WITHOUT.items():
        keep = options.keep / part if values.keys() & vars(finishing) else options.keep
        with changed(values):
            for (name, figures), seed in product(measures.items(), options.seeds):
                case = cases.table_case(options, name, seed)
                model = cases.trained(keep, name, "forest", seed, case.first)
                for measure, figure in figures(model, case, seed):
                    rows[part,][measure].append(figure)
    report.means("without", rows)


if __name__ == "__main__":
    main()
