"""The commands that write one file from a model: `plot`, `export` and `report`."""

import io
from pathlib import Path
from typing import Any

import click
import numpy as np

from softwood import load
from softwood.arrays import Floats
from softwood.cli.compare import comparison_text
from softwood.cli.options import PATH, model_and_data, note, options_from, taken
from softwood.cli.threshold import read_costs
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import read_known, read_values
from softwood.display import aligned
from softwood.errors import SettingError
from softwood.model import Model
from softwood.monitoring.comparison import compare_on_file, title
from softwood.monitoring.judgement import SLACK
from softwood.versions import replace_file
from softwood_training import PICTURES, require_extra

_MEANINGS = {
    "category": 'the category; "" for a gap',
    "flag": "1 or 0; NaN for a gap",
    "date": "seconds since 1970 on training's clock; NaN for a gap",
    "duration": "seconds; NaN for a gap",
}


def _check_request(command: str, out: Path, *suffixes: str) -> None:
    require_extra(f"softwood {command}")
    if out.suffix.lower() not in suffixes:
        raise SettingError(f"--out must end in {' or '.join(suffixes)}, which {out} does not")


def _save(path: Path, content: bytes) -> None:
    try:
        replace_file(path, content)
    except OSError as error:
        raise SettingError(f"cannot write {path}: {error.strerror}") from None
    click.echo(f"Saved {path}")


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.argument("picture", metavar="PICTURE", type=click.Choice(list(PICTURES)))
@click.argument("data", required=False, type=PATH)
@click.option("--out", required=True, type=PATH, help="The .png or .svg file to write.")
@click.option(
    "--row", type=click.IntRange(min=1), default=1, help="The row of DATA, from 1 after any header."
)
@click.option("--target", help="The class or regression target to explain.")
@click.option("--tree", type=int, help="The tree to draw, from 0.")
@options_from(FileOptions)
def plot(path: Path, picture: str, data: Path | None, out: Path, **flags: Any) -> None:
    """Draw a PICTURE of MODEL. Those marked * need DATA, and most others can use it.

    \b
    Forests:
      path*       a row's path through the summary tree
      waterfall*  how each column moves one row's answer
      pixels*     the same for an image, pixel by pixel
      tree        the top of the summary tree, or with --tree* one of the forest's own
      importance  how much each column or pixel matters
      wavelets    error against the number of wavelets kept
    Boundary models:
      tree        a tree with each node's example, and a row's path lit up
      path*       the examples on a row's way down
      embedding   the embedding, flattened by t-SNE
      learning*   two columns: the tree before and after learning the embedding
    Models of two numeric columns:
      surface     the prediction everywhere in their plane
    """
    _check_request("plot", out, ".png", ".svg")
    from softwood_training.plots import drawn
    from softwood_training.plots.style import styled

    model, options, file = load(path), taken(FileOptions, flags), io.BytesIO()
    rows: Floats | Dataset | None = None
    if data and PICTURES[picture] == "row":
        rows = _row_of(data, flags["row"], model, options)
    elif data and PICTURES[picture]:
        rows = read_known(data, model.schema, model.target_schema, options, note)
    with styled():
        figure = drawn(model, picture, rows, flags["target"], flags["tree"])
        figure.savefig(file, format=out.suffix[1:].lower())
    _save(out, file.getvalue())


def _row_of(data: Path, row: int, model: Model, options: FileOptions) -> Floats:
    """`row` counts from 1. The file is read no further than that."""
    before = 0
    for _, values in read_values(data, model.schema, options, note):
        if row <= before + len(values):
            return np.asarray(values[row - 1 - before])
        before += len(values)
    raise SettingError(f"--row is {row:,}, but {data} has {before:,} rows")


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--out", required=True, type=PATH, help="The .onnx file to write.")
def export(path: Path, out: Path) -> None:
    """Write MODEL as one ONNX file, with an input for each column, for any ONNX runtime."""
    _check_request("export", out, ".onnx")
    model = load(path)
    import onnx

    from softwood_training.export.standalone import standalone

    exported = standalone(model)
    meanings = {
        column.name: _MEANINGS.get(column.type, "NaN for a gap") for column in model.schema.columns
    }
    table = []
    for role, tensors in [("input", exported.graph.input), ("output", exported.graph.output)]:
        for each in tensors:
            kind = each.type.tensor_type
            shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in kind.shape.dim)
            dtype = onnx.TensorProto.DataType.Name(kind.elem_type).lower()
            table.append((role, each.name, dtype, f"({shape})", meanings.get(each.name, "")))
    click.echo(aligned(table))
    _save(out, exported.SerializeToString())


@click.command()
@click.option("--out", required=True, type=PATH, help="The .html file to write.")
@click.option(
    "--by",
    metavar="COL",
    multiple=True,
    help="Score each segment of this column, which the model need not use. May be repeated. "
    "[default: the two most important columns]",
)
@click.option("--against", metavar="MODEL", type=PATH, help="Another version to compare it with.")
@click.option(
    "--costs",
    metavar="FP,FN",
    help="The costs of a false positive and negative. [default: 1,1 and 1,5 and 5,1]",
)
@click.option("--weight", help="A column of row weights.")
@model_and_data
def report(
    path: Path,
    data: Path,
    out: Path,
    by: tuple[str, ...],
    against: Path | None,
    costs: str | None,
    weight: str | None,
    **flags: Any,
) -> None:
    """Write one HTML file for a review of MODEL, scored on the labelled rows of DATA.

    The file has no script and links to nothing outside it. Give rows that the model was not
    trained on: the report says so at the top if more than 5% were. They are held in memory.
    """
    _check_request("report", out, ".html", ".htm")
    model, options = load(path), taken(FileOptions, flags)
    other = None if against is None else load(against)
    if costs is not None and len(model.classes) != 2:
        raise SettingError("--costs needs a model of two classes")
    given = None if costs is None else read_costs(costs)
    from softwood_training.report import page
    from softwood_training.report.evidence import Evidence

    evidence = Evidence.read(model, data, options, note, weight, by)
    comparison = None if other is None else _comparison(other, model, data, options, weight)
    _save(out, page(evidence, given, comparison).encode())


def _comparison(a: Model, b: Model, data: Path, options: FileOptions, weight: str | None) -> str:
    warning = ""
    if not (found := compare_on_file(a, b, data, options, lambda _: None, weight)).rows:
        found = compare_on_file(a, b, data, options, lambda _: None, weight, all_rows=True)
        warning = "One or the other was trained on every row, so this comparison is not fair.\n\n"
    return warning + comparison_text(found, title(a), title(b), SLACK)
