"""Boundary trees on MNIST beside the published table, on half-moons, and on tables beside 1-NN."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import make_moons
from sklearn.neighbors import KNeighborsClassifier

import softwood
from benchmarks import report
from benchmarks.boundary.cache import Cache, error, parser
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.labels import TargetSchema
from softwood_training import BoundaryTreeClassifier, networks
from softwood_training.data.features import standard_features
from softwood_training.networks import export
from softwood_training.plots import boundary as plots
from softwood_training.plots.style import styled

TABLES = ["letter", "pendigits", "satimage", "dna", "usps"]
LOSSES = {"`compared`": {}, "`published`": {"loss": "published"}}


def summary(errors: list[float]) -> str:
    each = f" ({', '.join(f'{one:.2f}' for one in errors)})" if len(errors) > 1 else ""
    return f"{np.mean(errors):.2f}%{each}"


def scored(cache: Cache, name: str, runs: dict[int, dict]) -> list[str]:
    """Error, nodes and CPU seconds, over settings by seed."""
    test, errors, nodes = cache.test(name), [], []
    for seed, settings in runs.items():
        model = cache.model(name, seed, **settings)
        errors.append(error(model, test))
        nodes.append(model.nodes)
    seconds = np.mean([cache.seconds(name, seed, **settings) for seed, settings in runs.items()])
    return [summary(errors), f"{np.mean(nodes):,.0f}", f"{seconds:.0f}"]


def nearest_neighbour(train: Dataset, test: Dataset, standardised: bool) -> float:
    encode = Encoder(standard_features(train)) if standardised else np.asarray
    peer = KNeighborsClassifier(1, algorithm="brute").fit(encode(train.values), train.labels)
    return 100 * (1 - peer.score(encode(test.values), test.labels))


def classifier(cache: Cache, seed: int) -> tuple[Path, float]:
    """The published 784-400-400-20 network trained as a classifier: its graph, and its error."""
    train, test = cache.train("mnist"), cache.test("mnist")
    encode = Encoder(standard_features(train))
    torch.manual_seed(seed)
    network = torch.nn.Sequential(networks.mlp(784, 20), torch.nn.Linear(20, 10))
    graph, weights = (cache.keep / f"classifier{seed}.{kind}" for kind in ("onnx", "pt"))
    if not weights.exists():
        features, labels = torch.from_numpy(encode(train.values)), torch.from_numpy(train.labels)
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        for batch in torch.cat([torch.randperm(len(train)) for _ in range(5)]).split(250):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(features[batch]), labels[batch]).backward()
            optimiser.step()
        cache.keep.mkdir(parents=True, exist_ok=True)
        graph.write_bytes(export(network[0], 784))
        torch.save(network.state_dict(), weights)
    network.load_state_dict(torch.load(weights))
    said = network.eval()(torch.from_numpy(encode(test.values))).argmax(dim=1).numpy()
    return graph, 100 * float(np.mean(said != test.labels))


def published(cache: Cache, seeds: range) -> Iterator[list[str]]:
    raw = scored(cache, "mnist", {seed: {"embedding": "none"} for seed in seeds})
    yield ["boundary tree, raw pixels", "11.01%", "8,536", *raw]
    graphs, errors = zip(*(classifier(cache, seed) for seed in seeds), strict=True)
    runs = {seed: {"embedding": graphs[seed], "standardise": True} for seed in seeds}
    yield ["boundary tree, on a classifier", "5.5%", "2,906", *scored(cache, "mnist", runs)]
    exact = nearest_neighbour(cache.train("mnist"), cache.test("mnist"), standardised=False)
    yield ["nearest neighbour, raw pixels", "5.0%", "60,000", summary([exact]), "60,000", ""]
    yield ["the network as a classifier", "2.4%", "", summary(list(errors)), "", ""]
    learned = scored(cache, "mnist", {seed: {} for seed in seeds})
    yield ["boundary tree, learned representation", "1.85%", "202", *learned]


def tables(cache: Cache, seeds: range) -> Iterator[list[str]]:
    for name in TABLES:
        train, test = cache.train(name), cache.test(name)
        peer = min(nearest_neighbour(train, test, way) for way in (False, True))
        ours = scored(cache, name, {seed: {} for seed in seeds})
        yield [name, f"{len(train):,}", summary([peer]), *ours]


def moons(cache: Cache, seeds: range, pictures: Path | None) -> Iterator[list[str]]:
    test, truth = make_moons(10_000, noise=0.1, random_state=1000)
    for embedding in ("none", "mlp"):
        errors, nodes = [], []
        for seed in reversed(seeds):
            x, y = make_moons(1000, noise=0.1, random_state=seed)
            fitted = BoundaryTreeClassifier(embedding=embedding, seed=seed).fit(x, y)
            model = softwood.load(fitted.save(cache.keep / f"moons_{embedding}"))
            errors.insert(0, 100 * np.mean(model.predict(test) != truth))
            nodes.append(model.nodes)
        yield [f"`--embedding {embedding}`", summary(errors), f"{np.mean(nodes):.0f}"]
    if pictures:
        data = Dataset(model.schema, TargetSchema("classification", ("y",), (0, 1)), x, y)
        with styled():
            plots.learning(model, data).savefig(pictures / "boundary-moons.png", dpi=80)


def draw(cache: Cache, pictures: Path) -> None:
    test = cache.test("mnist")
    model, raw = cache.model("mnist", 0), cache.model("mnist", 0, embedding="none")
    with styled():
        plots.tree(model, test.values[0]).savefig(pictures / "boundary-tree.png", dpi=90)
        plots.path(raw, test.values[0]).savefig(pictures / "boundary-path.png", dpi=80)
        plots.embedding(model, test).savefig(pictures / "boundary-embedding.png", dpi=80)


def main() -> None:
    parts = ["published", "moons", "losses", "tables"]
    flags = parser(__doc__)
    flags.add_argument("--seeds", type=int, default=3)
    flags.add_argument("--only", nargs="+", choices=parts, default=parts)
    flags.add_argument("--pictures", type=Path, help="A folder to draw the pictures into.")
    options = flags.parse_args()
    cache, seeds = Cache(options.data, options.keep), range(options.seeds)
    ours = ["test error (each seed)", "nodes", "CPU seconds"]
    if "published" in options.only:
        report.table(["MNIST", "published", "published nodes", *ours], published(cache, seeds))
        if options.pictures:
            draw(cache, options.pictures)
    if "moons" in options.only:
        report.table(["half-moons", *ours[:2]], moons(cache, seeds, options.pictures))
    if "losses" in options.only:
        rows = [
            [label, *scored(cache, "letter", dict.fromkeys(seeds, settings))]
            for label, settings in LOSSES.items()
        ]
        report.table(["letter", *ours], rows)
    if "tables" in options.only:
        report.table(["data", "training rows", "1-NN", *ours], tables(cache, seeds))


if __name__ == "__main__":
    main()
