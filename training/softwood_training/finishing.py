"""What every newly trained bundle gains, whatever its kind."""

from dataclasses import replace

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.dataset import Dataset
from softwood.monitoring.reference import with_reference
from softwood.summary.tree import is_distilled
from softwood_training.lessons.preparing import prepared_for_lessons
from softwood_training.running.side_by_side import results
from softwood_training.summary.fitting import with_summary


def finished(
    bundle: Bundle, data: Dataset, held: Dataset, answers: Floats, threads: int = 0
) -> Bundle:
    """`answers` are for the `held` rows, from a model that was not trained on them."""

    def prepared() -> Bundle:
        return with_reference(prepared_for_lessons(bundle, data, held, answers), data)

    if bundle.kind != "forest" or is_distilled(bundle):
        return prepared()
    # `held` may be among `data`, so the summary holds out rows of its own.
    summarised, ready = results([lambda: with_summary(bundle, data), prepared], threads)
    others = {name: each for name, each in ready.details.items() if name != "summary"}
    return replace(ready, details={**summarised.details, **others})
