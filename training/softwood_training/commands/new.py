"""`softwood new`."""

from pathlib import Path
from typing import Literal

import click

from softwood.bundle import check_destination
from softwood.cli.reading import PATH, note
from softwood.errors import SettingError, quoted
from softwood.schema import Schema
from softwood_training import require_extra
from softwood_training.lessons.blank import blank_bundle, encoded_schema, vector_schema


@click.command()
@click.option("--out", required=True, type=PATH, help="The model's folder; it gains a version.")
@click.option("--target", required=True, metavar="NAME", help="What the label is called.")
@click.option("--vectors", type=click.IntRange(2, 16384), metavar="N", help="Rows are N numbers.")
@click.option("--text", metavar="COL[,COL]", help="Rows are text, in these columns.")
@click.option("--photos", is_flag=True, help="Rows are PNG or JPEG files.")
@click.option("--encoder", metavar="NAME|FOLDER", help="A Hugging Face model, for text or photos.")
def new(
    out: Path, target: str, vectors: int | None, text: str | None, photos: bool, encoder: str | None
) -> None:
    """Write a classifier with no training rows, which learns all that it knows from lessons."""
    if [vectors is not None, text is not None, photos].count(True) != 1:
        raise SettingError("say what the rows are with one of --vectors N, --text COL and --photos")
    if vectors and encoder:
        raise SettingError("--encoder is for --text and --photos; --vectors are ready-made")
    names = ["image"] if text is None else [name.strip() for name in text.split(",")]
    if not all([*names, target := target.strip()]) or len({*names, target}) <= len(names):
        raise SettingError(
            f"--target and each column need a name of their own, not {quoted([target, *names])}"
        )
    check_destination(out)
    schema = (
        vector_schema(vectors)
        if vectors
        else _encoded(names, "photo" if photos else "text", encoder)
    )
    click.echo(f"Saved {blank_bundle(schema, target).save(out)}. Serve it, and teach it examples.")


def _encoded(names: list[str], kind: Literal["text", "photo"], encoder: str | None) -> Schema:
    require_extra("an encoder")
    from softwood_training.encoders.fetching import prepare_encoder

    return encoded_schema(names, kind, *prepare_encoder(encoder, kind, note))
