"""`softwood report`."""

from pathlib import Path
from typing import Any

import click

from softwood import load
from softwood.cli.compare import comparison_text
from softwood.cli.reading import PATH, model_and_data, note, taken
from softwood.cli.threshold import read_costs
from softwood.errors import SettingError
from softwood.files.options import FileOptions
from softwood.metrics.comparison import SLACK
from softwood.model import Model
from softwood.monitoring.comparing import compare_on_file, title
from softwood_training import require_extra
from softwood_training.saving import write_whole


@click.command()
@click.option("--out", required=True, type=PATH, help="The .html file to write.")
@click.option(
    "--by",
    metavar="COL",
    multiple=True,
    help="Score each segment of this column, which the model need not use. May be repeated.",
)
@click.option("--against", metavar="MODEL", type=PATH, help="Another version to compare it with.")
@click.option("--costs", metavar="FP,FN", help="The costs of a false positive and negative.")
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
    """Write one HTML file for a review of MODEL, scored on the labelled rows of DATA."""
    require_extra("softwood report")
    if out.suffix.lower() not in (".html", ".htm"):
        raise SettingError(f"--out must end in .html, which {out} does not")
    model, options = load(path), taken(FileOptions, flags)
    other = None if against is None else load(against)
    if costs is not None and len(model.classes) != 2:
        raise SettingError("--costs needs a model of two classes")
    given = None if costs is None else read_costs(costs)
    from softwood_training.report.evidence import Evidence
    from softwood_training.report.page import page

    evidence = Evidence.read(model, data, options, note, weight, by)
    comparison = None if other is None else _comparison(other, model, data, options, weight)
    write_whole(out, page(evidence, given, comparison).encode())
    click.echo(f"Saved {out}")


def _comparison(a: Model, b: Model, data: Path, options: FileOptions, weight: str | None) -> str:
    warning = ""
    if not (found := compare_on_file(a, b, data, options, lambda _: None, weight)).rows:
        found = compare_on_file(a, b, data, options, lambda _: None, weight, all_rows=True)
        warning = "One or the other was trained on every row, so this comparison is not fair.\n\n"
    return warning + comparison_text(found, title(a), title(b), SLACK)
