"""Boundary models trained as `softwood train` would, and kept so that benchmarks can share them."""

import argparse
import time
from functools import cache
from pathlib import Path

import numpy as np

import softwood
from softwood.boundary.model import BoundaryModel
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions, Roles
from softwood.data.files.reading import read_labelled
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.data.reading import read_training


def parser(description: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--data", type=Path, required=True)
    flags.add_argument(
        "--keep",
        type=Path,
        default=Path("build/boundary"),
        help="Trained bundles are kept here and used again; empty it after changing training.",
    )
    return flags


class Cache:
    def __init__(self, data: Path, keep: Path) -> None:
        self.data, self.keep = data, keep
        self.train = cache(self._train)

    def model(self, name: str, seed: int, **settings) -> BoundaryModel:
        """Trained on the set `name`, and loaded again."""
        folder = self._folder(name, seed, settings)
        if not (folder / "seconds").exists():
            data = self.train(name)
            start = time.process_time()
            bundle = train_boundary(data, None, BoundarySettings.checked(seed=seed, **settings))
            seconds = time.process_time() - start
            bundle.save(folder)
            (folder / "seconds").write_text(str(seconds))
        return softwood.load(folder)

    def seconds(self, name: str, seed: int, **settings) -> float:
        """The CPU time that training this model took."""
        return float((self._folder(name, seed, settings) / "seconds").read_text())

    def test(self, name: str) -> Dataset:
        train = self.train(name)
        file = self._file(name, "test")
        return read_labelled(file, train.schema, train.target_schema, FileOptions(), lambda _: None)

    def _train(self, name: str) -> Dataset:
        file = self._file(name, "train")
        target = ()
        if file.suffix == ".csv":
            target = (file.read_text().partition("\n")[0].rpartition(",")[2],)
        return read_training([file], FileOptions(), Roles(target=target), lambda _: None).data

    def _file(self, name: str, part: str) -> Path:
        return next((self.data / name).glob(f"{part}.*"))

    def _folder(self, name: str, seed: int, settings: dict) -> Path:
        words = [f"{key}-{Path(str(value)).stem}" for key, value in sorted(settings.items())]
        return self.keep / "_".join([name, *words, f"seed-{seed}"])


def error(model: BoundaryModel, data: Dataset) -> float:
    """In percent."""
    return 100 * float(np.mean(model.answer(data.values).chosen != data.labels))
