"""Small models to teach, and replicas of them."""

from contextlib import ExitStack, closing

import numpy as np
import pytest


@pytest.fixture
def replicate(bundles, tmp_path):
    """Start a replica in this process, with a connection of its own. Nothing polls for it."""
    import softwood
    from softwood_service.executors import Work
    from softwood_service.served import Served
    from softwood_service.settings import Settings
    from softwood_service.store.store import Store

    def start(where, kind="sides", name="model", beside=None):
        if not (folder := tmp_path / "bundles" / kind).exists():
            bundles[kind].save(folder)
        store = stores.enter_context(closing(Store(str(where))))
        model = softwood.load(folder, threads=1)
        siblings = folder.with_name(beside) if beside else folder
        return Served(name, model, siblings, store, Settings(folder), Work(1, 10))

    with ExitStack() as stores:
        yield start


@pytest.fixture(scope="session")
def train():
    """Train a boundary model on files, as `softwood train` does."""
    from softwood.data.files.options import FileOptions, Roles
    from softwood_training.boundary.settings import BoundarySettings
    from softwood_training.boundary.training import train_boundary
    from softwood_training.data.reading import read_training

    def bundle(paths, target=None, **settings):
        roles = Roles(target=(target,) if target else ())
        data = read_training(paths, FileOptions(), roles, lambda _: None).data
        return train_boundary(data, None, BoundarySettings(**{"embedding": "none", **settings}))

    return bundle


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Training files about points with x and y from 0 to 1, and one of 4 x 4 pictures."""
    folder = tmp_path_factory.mktemp("files")
    generator = np.random.default_rng(0)
    x, y, z = generator.random((3, 200)).round(3)
    columns = {
        "x": x,
        "y": y,
        "z": z,
        "colour": generator.choice(["red", "blue"], 200),
        "side": np.where(x < 0.5, "left", "right"),
        "half": (y > 0.5).astype(int),
        "sum": (x + y).round(3),
        "gap": (x - y).round(3),
    }
    tables = {
        "sides": ["x", "y", "colour", "side"],
        "swapped": ["y", "x", "colour", "side"],
        "wider": ["x", "y", "z", "colour", "side"],
        "halves": ["x", "y", "half"],
        "sums": ["x", "y", "sum"],
        "pairs": ["x", "y", "sum", "gap"],
    }
    paths = {name: folder / f"{name}.csv" for name in tables}
    for name, header in tables.items():
        lines = [header, *zip(*(columns[each] for each in header), strict=True)]
        paths[name].write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    pixels = generator.integers(0, 256, (100, 4, 4), dtype=np.uint8)
    paths["pictures"] = folder / "pictures.npz"
    np.savez(paths["pictures"], x=pixels, y=(pixels[:, 0, 0] > 127).astype(np.uint8))
    return paths


@pytest.fixture(scope="session")
def bundles(train, files):
    """Trees and forests, classes and numbers, learned and raw, guarded and plain."""
    small = {"embedding": "mlp", "width": 16, "dimensions": 8, "epochs": 20}
    return {
        "sides": train([files["sides"]], "side", **small),
        "swapped": train([files["swapped"]], "side", guard=True),
        "wider": train([files["wider"]], "side", guard=True),
        "halves": train([files["halves"]], "half", trees=3),
        "sums": train([files["sums"]], "sum", guard=True, tolerance=0.05),
        "pairs": train([files["pairs"]], "sum,gap", trees=2, tolerance=0.05),
        "pictures": train([files["pictures"]]),
        "forest": _forest(files["sides"]),
    }


def _forest(file):
    import pandas as pd

    from softwood_training import SoftForestClassifier

    table = pd.read_csv(file)
    forest = SoftForestClassifier(trees=4, depth=2, epochs=20, sparsity=2, bins=True)
    return forest.fit(table.drop(columns="side"), table["side"]).model_.bundle
