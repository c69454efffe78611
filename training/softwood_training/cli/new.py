"""`softwood new`: a classifier that knows only what it is taught. It needs no torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import click
import numpy as np

from softwood.boundary.growth import Examples, empty_tree
from softwood.boundary.storage import Details, with_examples
from softwood.bundle import Bundle, check_destination
from softwood.cli.options import PATH, note, save_version
from softwood.columns import Column, Encoding
from softwood.data.encoding import Encoder
from softwood.errors import SettingError, quoted
from softwood.labels import TargetSchema
from softwood.lessons.memory import Memory, untuned_rule
from softwood.lessons.records import Space
from softwood.recipe import Recipe
from softwood.schema import Schema
from softwood_training import require_extra
from softwood_training.boundary.settings import BoundarySettings

_ANCHOR = 0.01


def vector_schema(length: int) -> Schema:
    encoding = Encoding(verbatim=True, centre=(0.0,), scale=(1.0,))
    return Schema(
        tuple(Column(name=f"x{at}", type="number", encoding=encoding) for at in range(length))
    )


def encoded_schema(
    names: Sequence[str],
    kind: Literal["text", "photo"],
    files: Mapping[str, bytes],
    encoder: str,
    length: int,
) -> Schema:
    encoding = Encoding(vector=length, centre=(0.0,) * length, scale=(1.0,) * length)
    columns = (
        Column(name=name, type=kind, encoder=encoder, dimensions=length, encoding=encoding)
        for name in names
    )
    return Schema(tuple(columns), files=files)


def blank_bundle(schema: Schema, target: str) -> Bundle:
    """Its settings are the defaults, for whoever trains the next version on its lessons."""
    width, target_schema = Encoder(schema).width, TargetSchema("classification", (target,))
    details = Details(
        embedding="features",
        metric="cosine",
        max_children=50,
        tolerance=(0.0,),
        resolution=0.0,
        temperature=1.0,
        keep_all=False,
    )
    settings, facts = BoundarySettings().recorded(), details.model_dump(mode="json")
    arrays, recipe = {"usual": np.zeros(1)}, Recipe(settings=settings)
    bundle = Bundle("boundary", schema, target_schema, {}, arrays, settings, {}, facts, recipe)
    trees = empty_tree(np.empty((0, width)), np.empty(0), details.max_children, np.zeros(1))
    space = Space.unfitted(np.zeros(width), np.ones(width), _ANCHOR)
    memory = Memory.blank(space, untuned_rule([1.0]))
    return memory.recorded_in(with_examples(bundle, Examples(trees, target_schema, [], [])))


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
    save_version(blank_bundle(schema, target), out)
    click.echo("Serve it, and teach it examples.")


def _encoded(names: list[str], kind: Literal["text", "photo"], encoder: str | None) -> Schema:
    require_extra("an encoder")
    from softwood_training.encoders import prepare_encoder

    return encoded_schema(names, kind, *prepare_encoder(encoder, kind, note))
