"""What every newly trained bundle gains, whatever its kind."""

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.dataset import Dataset
from softwood.monitoring.reference import with_reference
from softwood_training.lessons.preparing import prepared_for_lessons


def finished(bundle: Bundle, data: Dataset, held: Dataset, answers: Floats) -> Bundle:
    """`answers` are for the `held` rows, from a model that was not trained on them."""
    return with_reference(prepared_for_lessons(bundle, data, held, answers), data)
