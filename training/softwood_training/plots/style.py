"""The colours and the canvas that every plot shares."""

from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from softwood.display import plain

UP, DOWN, INK, MUTED, FAINT = "#1f7a5c", "#c2571a", "#1f2933", "#6b7580", "#d5d9de"
SIGNED = LinearSegmentedColormap.from_list("signed", [DOWN, "white", UP])


def styled() -> Any:
    """The context in which to draw and save."""
    return rc_context(
        {
            "text.parse_math": False,  # a label with dollar signs is text
            "text.color": INK,
            "font.size": 10,
            "axes.edgecolor": FAINT,
            "axes.labelcolor": MUTED,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlelocation": "left",
            "axes.titleweight": "bold",
            "axes.titlesize": 11,
            "xtick.color": MUTED,
            "ytick.color": MUTED,
            "ytick.labelcolor": INK,
            "legend.frameon": False,
            "savefig.dpi": 130,
        }
    )


def canvas(width: float, height: float, title: str) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=11)
    return figure, figure.subplots()


def short(text: object, most: int = 44) -> str:
    shown = plain(text)
    return shown if len(shown) <= most else f"{shown[: most - 3]}..."
