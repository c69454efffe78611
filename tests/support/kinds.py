"""Tiny bundles of the kinds that the example models lack."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import softwood
from encoders import photos, tickets, tiny_photo_encoder, tiny_text_encoder
from softwood_training import SoftForestRegressor
from softwood_training.cli.new import blank_bundle, encoded_schema, vector_schema
from softwood_training.encoders import prepare_encoder


@cache
def _prepared(kind):
    with tempfile.TemporaryDirectory() as scratch:
        encoder = {"text": tiny_text_encoder, "photo": tiny_photo_encoder}[kind]
        return prepare_encoder(encoder(Path(scratch, "encoder")), kind)


def blank_encoded(kind, *columns):
    """An untaught classifier of `text` or `photo` columns."""
    return blank_bundle(encoded_schema(columns, kind, *_prepared(kind)), "label")


def save_kinds(models):
    """Write `text` and `photo` (both taught), `interval` and `empty` into the folder."""
    for kind, column, examples in [("text", "body", tickets), ("photo", "image", photos)]:
        with tempfile.TemporaryDirectory() as scratch:
            model = softwood.load(blank_encoded(kind, column).save(Path(scratch, "blank")))
            model.learn(*examples(12))
            model.save(models / kind)
    blank_bundle(vector_schema(3), "label").save(models / "empty")
    x = np.random.default_rng(0).normal(size=(300, 3))
    forest = SoftForestRegressor(trees=2, depth=2, epochs=3, interval=0.8, random_state=0)
    forest.fit(x[:, :2], x.sum(axis=1)).save(models / "interval")
