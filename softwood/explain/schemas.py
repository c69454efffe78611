"""The shape of a forest's explanation of one row, as JSON."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.data.cells import Cell
from softwood.explain.counterfactuals import Counterfactual
from softwood.explain.lessons import Lesson, Similar
from softwood.explain.summary import SummaryPath
from softwood.explain.words import Words
from softwood.forest.links import Scale
from softwood.labels import Label

Method = Literal["wavelet", "permutation"]

UNSEEN_TEXT = "(unseen category)"


class Reason(TypedDict):
    """A column's push on a gate, in log-odds: positive is to the right."""

    column: str
    value: Cell
    push: float


class Step(TypedDict):
    node: int
    direction: Literal["left", "right"]
    probability: float
    because: list[Reason]


class Path(TypedDict):
    """The likeliest route through a tree, which `adds` this much to `output` beyond its average.

    `value` is what the leaf says on the scale of `output`, where every tree has the same average.
    """

    tree: int
    adds: float
    probability: float
    value: float
    leaf: int
    steps: list[Step]


class Term(TypedDict):
    """What one gate adds to `output`."""

    tree: int
    node: int
    value: float


class ForestExplanation(TypedDict):
    """`baseline`, the attributions and `remainder` add up to `output`."""

    prediction: Label | list[float]
    target: Label
    probability: float | None
    reasons: list[str]
    summary: SummaryPath | None
    method: Method
    scale: Scale
    output: float
    baseline: float
    baseline_answer: float
    remainder: float
    lesson_shift: float
    lessons: NotRequired[list[Lesson]]
    similar: NotRequired[list[Similar]]
    attributions: dict[str, float] | list[list[float]]
    paths: list[Path]
    wavelets: list[Term]
    words: NotRequired[list[Words]]
    counterfactual: NotRequired[Counterfactual | None]
