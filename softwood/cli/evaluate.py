"""`softwood evaluate`."""

from pathlib import Path
from typing import Any

import click

from softwood import load
from softwood.cli.layout import (
    SCORE_NAMES,
    WIDEST_MATRIX,
    aligned,
    score_text,
    share_text,
    streamed,
)
from softwood.cli.options import echo_json, model_and_data, note, taken
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import labelled_parts
from softwood.monitoring.scores import Scorer


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Write the scores as JSON.")
@click.option("--weight", help="A column of row weights.")
@model_and_data
def evaluate(path: Path, data: Path, as_json: bool, weight: str | None, **flags: Any) -> None:
    """Score MODEL on the labelled rows of DATA.

    A classifier gets `error`, `log_loss`, `roc_auc`, `average_precision`, `per_class` precision and
    recall, and a `confusion_matrix` (actual by predicted). With more than two classes, AUC and
    average precision are means over each class against the rest. A regression gets `rmse`, `mae`
    and `r2`, and a model of counts or amounts its `deviance`. A forest with intervals gets their
    `coverage`, the share of labels inside them, and their mean `interval_width`.
    """
    model = load(path)
    options = taken(FileOptions, flags)
    scorer = Scorer(model.target_schema, model.bundle.details.get("deviance_power"))
    for _, part in streamed(
        labelled_parts(data, model.schema, model.target_schema, options, note, weight)
    ):
        answers = model.answer(part.values)
        scorer.add(part, answers.outputs, answers.chosen, answers.intervals)
    scores = scorer.scores()
    if as_json:
        echo_json(scores)
    else:
        click.echo("\n\n".join(_tables(scores)))


def _tables(scores: dict[str, Any]) -> list[str]:
    headline = [("rows", f"{scores['rows']:,}")]
    headline += [
        (title, score_text(name, scores[name]))
        for name, title in SCORE_NAMES.items()
        if scores.get(name) is not None
    ]
    for target, rmse in scores.get("rmse_by_target", {}).items():
        headline.append((f"RMSE of {target}", score_text("rmse", rmse)))
    tables = [aligned(headline)]
    if classes := scores.get("classes"):
        listed = [
            (each["class"], share_text(each["precision"]), share_text(each["recall"]), each["rows"])
            for each in scores["per_class"]
        ]
        tables.append(aligned([("class", "precision", "recall", "rows"), *listed]))
        if len(classes) <= WIDEST_MATRIX:
            matrix = zip(classes, scores["confusion_matrix"], strict=True)
            body = [(label, *counts) for label, counts in matrix]
            tables.append(aligned([("actual \\ predicted", *classes), *body]))
        else:
            tables.append("The confusion matrix is too wide to show; --json has it.")
    return tables
