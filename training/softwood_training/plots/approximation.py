"""How fast a forest's error falls with the number of wavelets kept."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from softwood.cli.layout import SCORE_NAMES
from softwood.errors import UnsupportedError
from softwood.forest.model import ForestModel
from softwood_training.forest.pruning.gates import Size
from softwood_training.plots.style import UP, canvas


def approximation(model: ForestModel, sizes: list[Size] | None) -> Figure:
    """The error on users' rows at these `sizes`, or else the distance from the whole forest."""
    details = model.bundle.details
    if sizes is not None:
        points = [(size.gates, size.loss) for size in sizes]
        title, label = "Error against wavelets kept", SCORE_NAMES[sizes[0].measure]
    elif details.get("smoothness") is not None:
        points = [(kept, error) for kept, error in details["approximation"] if kept]
        title = f"Error against wavelets kept: smoothness {details['smoothness']:.2f}"
        label = "variation lost (RMS)"
    else:
        raise UnsupportedError("this forest keeps no such curve; give a data file to measure one")
    figure, axes = canvas(6.4, 4, title)
    kept, errors = zip(*points, strict=True)
    axes.plot(kept, errors, "o-", color=UP)
    axes.set(xscale="log", xlabel=f"gates kept, of {model.trees.gates:,}", ylabel=label)
    axes.set_xticks(kept, [f"{each:,}" for each in kept])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    if model.classes or sizes is None:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return figure
