"""The shape of a forest's explanation of one row, as JSON."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.data.cells import Cell
from softwood.explain.counterfactuals import Counterfactual
from softwood.explain.examples import Lesson, Similar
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
    """The root is node 0, and the children of node n are 2n + 1 and 2n + 2."""
    direction: Literal["left", "right"]
    probability: float
    because: list[Reason]
    """Up to three columns that push the gate, with this row's values."""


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
    """The class or target that is explained: the predicted one, or of two classes the positive."""
    probability: float | None
    """Of `target`; null for regression."""
    reasons: list[str]
    """Up to four sentences, the weightiest first. The last names any unexpected gap."""
    summary: SummaryPath | None
    """The row's path through the summary tree; null if the forest has none."""
    method: Method
    """How the attributions were found: in closed form, or estimated by permuting the columns."""
    scale: Scale
    """What the outputs add up on. It is `log` for a Poisson, gamma or Tweedie loss."""
    output: float
    """The value or its logarithm, or `target`'s log probability less the mean of the others'."""
    baseline: float
    """The mean output of the training rows, or with `permutation` that of the typical row."""
    baseline_answer: float
    """The baseline as a probability or a value."""
    remainder: float
    """What rounding and lessons add."""
    lesson_shift: float
    """The part of `remainder` that lessons add."""
    lessons: NotRequired[list[Lesson]]
    """Up to eight that moved the answer, largest share first."""
    similar: NotRequired[list[Similar]]
    """For text and photos: the `top` nearest training rows."""
    attributions: dict[str, float] | list[list[float]]
    """One for each column, however it was encoded, or an H x W array for an image."""
    paths: list[Path]
    """Through the `top` trees that add most in the direction that the output moved."""
    wavelets: list[Term]
    """The `top` largest terms. All gates' terms add up to the output less its training mean."""
    words: NotRequired[list[Words]]
    """For text: up to 12 words that mattered, the weightiest first."""
    counterfactual: NotRequired[Counterfactual | None]
    """Only with `change`: the least change that gives another class, or null if none is found."""
