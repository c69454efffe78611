"""A classifier with no training rows, which knows only what it is taught. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from softwood.boundary.examples import Examples
from softwood.boundary.growth import empty_tree
from softwood.boundary.storage import Details, with_examples
from softwood.bundle import Bundle
from softwood.columns import Column, Encoding
from softwood.inputs.encoding import Encoder
from softwood.labels import Outcome
from softwood.lessons.memory import Memory
from softwood.lessons.space import Space
from softwood.lessons.voting import Rule
from softwood.schema import Schema
from softwood_training.boundary.settings import BoundarySettings

# What validation rows choose for sentence vectors. There is no trained answer to fall back on,
# so lessons reach any distance.
_RULE = Rule(noise=0.2, mixing=1.0, reach=2.0, error=1.0, rows=1.0, unseen=0.0, spread=np.ones(1))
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
    width, outcome = Encoder(schema).width, Outcome("classification", (target,))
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
    bundle = Bundle("boundary", schema, outcome, {}, {"usual": np.zeros(1)}, settings, {}, facts)
    trees = empty_tree(np.empty((0, width)), np.empty(0), details.max_children, np.zeros(1))
    space = Space.unfitted(np.zeros(width), np.ones(width), _ANCHOR)
    memory = replace(Memory.blank(space, _RULE), rule=_RULE)  # there are no unseen rows either
    return memory.recorded_in(with_examples(bundle, Examples(trees, outcome, [], [])))
