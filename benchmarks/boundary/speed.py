"""Boundary trees' speed on one thread, by CPU time: beside hnswlib, and as trees grow."""

import time
from collections.abc import Callable, Iterator

import hnswlib
import numpy as np

from benchmarks import report
from benchmarks.boundary.cache import Cache, parser
from softwood.boundary.growth import empty_tree, grow
from softwood.boundary.trees import BoundaryTrees, compact
from softwood.boundary.walk import find
from softwood.loading import open_bundle
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import Grower, joined_trees


def seconds(job: Callable[..., object], *arguments: object, repeats: int = 3) -> float:
    """The least of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def beside_hnswlib(cache: Cache) -> Iterator[list[str]]:
    train, test = cache.train("mnist"), cache.test("mnist")
    model = open_bundle(cache.model("mnist", 0).bundle, threads=1)
    missed = np.mean(model.predict(test.values) != test.labels)
    ours = len(test) / seconds(model.predict, test.values)
    yield ["softwood, MLP", f"{missed:.2%}", f"{ours:,.0f}", ""]
    for space, embed in {"raw pixels": np.asarray, "our embedding": model.embed}.items():
        stored = embed(train.values)
        index = hnswlib.Index("l2", stored.shape[1])
        index.init_index(len(train), M=8, ef_construction=100)
        index.set_num_threads(1)
        index.add_items(stored)

        def query(index: hnswlib.Index = index, embed: Callable = embed) -> np.ndarray:
            return train.labels[index.knn_query(embed(test.values))[0][:, 0]]

        for breadth in (1, 10, 40):
            index.set_ef(breadth)
            missed, rate = np.mean(query() != test.labels), len(test) / seconds(query)
            name = f"hnswlib on {space}, ef {breadth}"
            yield [name, f"{missed:.2%}", f"{rate:,.0f}", f"{ours / rate:.1f}"]


def clustered(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """32 dimensions, as a learned embedding has: ten overlapping classes."""
    centres = np.random.default_rng(0).normal(size=(10, 32))
    rng = np.random.default_rng(seed)
    labels = rng.integers(10, size=rows)
    return (centres[labels] + rng.normal(size=(rows, 32))).astype(np.float32), labels


def grown(vectors: np.ndarray, labels: np.ndarray, keep_all: bool = False) -> BoundaryTrees:
    base = empty_tree(vectors, labels, 50, np.zeros(1))
    return grow(base, np.arange(len(vectors)), keep_all=keep_all)


def selected(vectors: np.ndarray, labels: np.ndarray) -> BoundaryTrees:
    settings = BoundarySettings.checked(growth="selective")
    grower = Grower(settings, np.arange(len(vectors)), None, regression=False)
    return grower.tree(empty_tree(vectors, labels, 50, np.zeros(1)), 0)


def building(cache: Cache) -> Iterator[list[str]]:
    train = cache.train("mnist")
    learned = cache.model("mnist", 0).embed(train.values), train.labels
    synthetic = clustered(1_000_000, seed=1)
    runs = [
        ("selective", selected, "MNIST, learned embedding", learned),
        ("selective", selected, "synthetic, 32 dimensions", synthetic),
        ("plain", grown, "MNIST, learned embedding", learned),
        ("plain", grown, "MNIST, raw pixels", (train.values, train.labels)),
        ("plain", grown, "synthetic, 32 dimensions", synthetic),
    ]
    for growth, build, name, whole in runs:
        tenth = [each[: len(each) // 10] for each in whole]
        small, large = (seconds(build, *each) for each in (tenth, whole))
        nodes = " and ".join(f"{build(*each).size:,}" for each in (tenth, whole))
        rows = f"{len(tenth[0]):,} and {len(whole[0]):,}"
        yield [growth, name, rows, nodes, f"{small:.3f} and {large:.3f}", f"{large / small:.1f}"]


def querying() -> Iterator[list[str]]:
    queries, first = clustered(100_000, seed=2)[0], None
    for nodes in (10_000, 100_000, 1_000_000):
        tree = compact(joined_trees([grown(*clustered(nodes, seed=1), keep_all=True)]))[0]
        each = seconds(find, tree, queries, 10) / len(queries) * 1e6
        first = first or each
        yield [f"{tree.size:,}", f"{each:.2f}", f"{each / first:.1f}"]


def retrieval(cache: Cache) -> Iterator[list[str]]:
    for name in ("letter", "usps"):
        train, rows = cache.train(name), cache.test(name).values[:500]
        model = open_bundle(cache.model(name, 0, embedding="none", keep_all=True).bundle, threads=1)
        stored = model.embed(train.values)
        tenth = [np.sort(np.linalg.norm(stored - each, axis=1))[9] for each in model.embed(rows)]
        for breadth in (10, 100, 1000):
            found = model.neighbours(rows, 10, breadth)
            distances = np.array([[each["distance"] for each in row] for row in found])
            recall = np.mean(distances <= np.array(tenth)[:, None] * (1 + 1e-5))
            rate = len(rows) / seconds(model.neighbours, rows, 10, breadth)
            yield [name, breadth, f"{recall:.1%}", f"{rate:,.0f}"]


def main() -> None:
    parts = ["hnswlib", "building", "querying", "retrieval"]
    flags = parser(__doc__)
    flags.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = flags.parse_args()
    cache = Cache(options.data, options.keep)
    if "hnswlib" in options.only:
        header = ["MNIST", "test error", "queries a second", "softwood's rate over it"]
        report.table(header, beside_hnswlib(cache))
    if "building" in options.only:
        report.table(["growth", "on", "rows", "nodes", "seconds", "ratio"], building(cache))
    if "querying" in options.only:
        report.table(["nodes", "microseconds a query", "ratio"], querying())
    if "retrieval" in options.only:
        header = ["data", "breadth", "of the 10 nearest, found", "rows a second"]
        report.table(header, retrieval(cache))


if __name__ == "__main__":
    main()
