"""What every newly trained bundle gains, whatever its kind."""

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.dataset import Dataset
from softwood.monitoring.reference import with_reference
from softwood.summary.tree import is_distilled
from softwood_training.lessons.preparing import prepared_for_lessons
from softwood_training.summary.fitting import with_summary


def finished(bundle: Bundle, data: Dataset, held: Dataset, answers: Floats) -> Bundle:
    """`answers` are for the `held` rows, from a model that was not trained on them."""
    if bundle.kind == "forest" and not is_distilled(bundle):
        # `held` may be among `data`, so the summary holds out rows of its own.
        bundle = with_summary(bundle, data)
    return with_reference(prepared_for_lessons(bundle, data, held, answers), data)
