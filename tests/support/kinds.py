"""Tiny bundles of the kinds that the example models lack."""

import tempfile
from pathlib import Path

import numpy as np

import softwood
from encoders import photos, tickets, tiny_photo_encoder, tiny_text_encoder
from softwood_training import SoftForestRegressor
from softwood_training.cli.new import blank_bundle, encoded_schema, vector_schema
from softwood_training.encoders import prepare_encoder


def save_kinds(models):
    """Write `text` and `photo` (both taught), `interval` and `empty` into the folder."""
    encoded = {
        "text": ("body", tiny_text_encoder, tickets),
        "photo": ("image", tiny_photo_encoder, photos),
    }
    for kind, (column, encoder, examples) in encoded.items():
        with tempfile.TemporaryDirectory() as scratch:
            prepared = prepare_encoder(encoder(Path(scratch, "encoder")), kind)
            blank = blank_bundle(encoded_schema([column], kind, *prepared), "label")
            model = softwood.load(blank.save(Path(scratch, "blank")))
            model.learn(*examples(12))
            model.save(models / kind)
    blank_bundle(vector_schema(3), "label").save(models / "empty")
    x = np.random.default_rng(0).normal(size=(300, 3))
    forest = SoftForestRegressor(trees=2, depth=2, epochs=3, interval=0.8, random_state=0)
    forest.fit(x[:, :2], x.sum(axis=1)).save(models / "interval")
