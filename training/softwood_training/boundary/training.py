"""From labelled rows to a boundary model's bundle: embed them, grow trees, and calibrate."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.boundary.growth import Examples, breadth_first, empty_tree, grow, join
from softwood.boundary.storage import Details, Embedder, with_examples
from softwood.boundary.trees import BoundaryTrees, compact
from softwood.boundary.walk import Found, find, probabilities, vote
from softwood.bundle import GRAPH, Bundle
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.errors import DataError, SettingError, quoted
from softwood.monitoring.scores import validation_scores
from softwood.runtime import Graph, available_threads
from softwood_training.boundary.embeddings import make_embedding
from softwood_training.boundary.selection import deviations, select, weighted_shuffle
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.data.splitting import hold_out, sample
from softwood_training.finishing import finished
from softwood_training.networks import check_images
from softwood_training.running.progress import Progress
from softwood_training.running.runner import Runner

_TOLERANCES = (0.5, 0.25, 0.1, 0.05, 0.02)
"""The choices for regression, in standard deviations of each target."""
_TRIAL_ROWS = 20_000
# An embedding's last digits vary with the batch and the processor, by some 1e-6 of its length.
_ROUNDING = 1e-5


def train_boundary(
    data: Dataset,
    validation: Dataset | None,
    settings: BoundarySettings,
    runner: Runner | None = None,
) -> Bundle:
    """Without `validation`, some of the rows are held out for it."""
    runner = runner or Runner()
    _check(data, settings)
    data = replace(data, target_schema=data.target_schema.deciding(settings.positive, None))
    if data.weights is not None:
        data = data.take(np.flatnonzero(data.weights))
    if not len(data):
        raise DataError("there is no row with a weight above zero to train on")
    settings = _with_defaults(data, settings)
    if settings.standardise is not None:
        return _train(data, validation, settings, runner)
    # Nothing in an ONNX file says what its input should be.
    ways = [replace(settings, standardise=each) for each in (False, True)]
    both = [_train(data, validation, way, runner) for way in ways]
    best = min(both, key=lambda each: each.scores.get("log_loss", each.scores.get("rmse", 0)))
    taken = "standardised" if best.settings["standardise"] else "as it is"
    runner.progress.note(
        f"The encoder does better on its input {taken}; --standardise overrules that."
    )
    return best


def _check(data: Dataset, settings: BoundarySettings) -> None:
    trained, classes = settings.trains_embedding, data.target_schema.classes
    if not (trained or settings.frozen_embedding or settings.embedding == "none"):
        raise SettingError(
            f"--embedding cannot be {quoted(settings.embedding)}: give mlp, cnn, none, "
            "an .onnx file or, from Python, a torch module"
        )
    check_images(data.schema.image, settings.embedding, settings.shift)
    refusals = {
        "--shift needs an embedding to train, mlp or cnn": settings.shift and not trained,
        "--no-examples cannot hide the rows with --embedding none, where the stored vectors "
        "are the rows": settings.embedding == "none" and not settings.examples,
        "--tolerance is for regression": classes and settings.tolerance is not None,
        "--loss published is for classification": not classes and settings.loss == "published",
        "--keep-all leaves --growth selective nothing to select": settings.keep_all
        and settings.growth == "selective",
    }
    for message, refused in refusals.items():
        if refused:
            raise SettingError(message)


def _with_defaults(data: Dataset, settings: BoundarySettings) -> BoundarySettings:
    """The settings with the choices made that follow from the others."""
    raw = settings.embedding == "none"
    selective = settings.trains_embedding and not settings.keep_all
    growth = settings.growth or ("selective" if selective else "plain")
    for_prototypes = 2 * len(data.target_schema.classes) if growth == "selective" else 0
    standardise = settings.standardise
    if standardise is None and not settings.frozen_embedding:
        standardise = not (raw and settings.metric == "cosine")
    return replace(
        settings,
        growth=growth,
        max_children=settings.max_children or max(50, for_prototypes),
        guard=settings.guard is not False,
        standardise=standardise,
    )


def _train(
    data: Dataset, validation: Dataset | None, settings: BoundarySettings, runner: Runner
) -> Bundle:
    share = min(np.clip(300 / len(data), 0.1, 0.2), 3000 / len(data))
    rows, held_rows = hold_out(data, share if validation is None else 0.0, settings.seed)
    held = data.take(held_rows) if validation is None else validation
    if held.weights is not None:
        held = held.take(np.flatnonzero(held.weights))
    schema, graph = make_embedding(data.take(rows), held, settings, runner)
    raw, classes = settings.embedding == "none", len(data.target_schema.classes)
    session = None if raw else Graph(graph, available_threads())
    embed = Embedder(Encoder(schema), session, settings.metric)
    # With too few rows to hold any out, calibration uses the training rows.
    calibration = held if len(held) else data
    vectors, queries = embed(data.values), embed(calibration.values)

    length = np.quantile(np.linalg.norm(queries, axis=1), 0.99)
    resolution = 0.0 if raw else float(_ROUNDING * length) ** 2
    tolerance = np.full(1 if classes else data.target_schema.width, settings.tolerance or 0.0)
    base = empty_tree(vectors, data.labels, settings.max_children or 0, tolerance, resolution)
    grower = Grower(settings, rows, data.weights, regression=not classes)
    if not classes and settings.tolerance is None:
        base = base._replace(tolerance=grower.tolerance(base, queries, calibration.labels))
    trees = _each_tree(partial(grower.tree, base), settings.trees, "Growing trees", runner.progress)

    whole = joined_trees(trees)
    found = find(whole, queries, classes, available_threads())
    outputs, chosen = vote(whole, found.nodes, found.distances, classes), None
    nearest = found.distances.min(axis=1)
    temperature = float(np.median(nearest)) or 1.0
    if classes:
        chosen = outputs[:, 0].astype(np.int64)
        temperature = _fit_temperature(found, chosen, calibration.labels, calibration.weights)
        outputs = probabilities(found.to_classes, chosen, temperature)

    if settings.growth == "plain" and len(held_rows):
        # Calibration is done with the held-out rows, and a plain tree gains from every row.
        def finish(number: int) -> BoundaryTrees:
            order = np.random.default_rng([settings.seed, number]).permutation(held_rows)
            return grow(trees[number], order, keep_all=settings.keep_all)

        whole = joined_trees(
            _each_tree(finish, len(trees), "Adding the held-out rows", runner.progress)
        )

    details = Details(
        embedding="features" if raw else "graph",
        metric=settings.metric,
        max_children=base.max_children,
        tolerance=tuple(base.tolerance.tolist()),
        resolution=resolution,
        temperature=temperature,
        keep_all=settings.keep_all,
        teaching="vote" if settings.guard else "insert",
    )
    bundle = Bundle(
        kind="boundary",
        schema=schema,
        target_schema=data.target_schema,
        graphs={GRAPH: graph},
        arrays={"usual": np.quantile(nearest, np.linspace(0, 1, min(len(nearest), 1000)))},
        settings=settings.recorded(),
        scores=validation_scores(data, held, outputs, chosen) if len(held) else {},
        details=details.model_dump(mode="json"),
    )
    grown, kept = compact(whole)
    shown = data.shown(kept) if data.schema.encoded else list(data.values[kept])
    bundle = with_examples(
        bundle, Examples(grown, data.target_schema, data.example_ids(kept), shown)
    )
    return finished(bundle, data, held, outputs[: len(held)])


@dataclass(frozen=True)
class Grower:
    settings: BoundarySettings
    rows: Ints
    """The examples that trees may grow from."""
    weights: Floats | None
    regression: bool

    def tree(self, base: BoundaryTrees, number: int) -> BoundaryTrees:
        settings = self.settings
        rng = np.random.default_rng([settings.seed, number])
        order = rng.permutation(self.rows)
        if settings.keep_all or settings.growth == "plain":
            return grow(base, order, keep_all=settings.keep_all)
        # Trees chosen from the same rows would be alike, so all but the first get a quarter.
        count = min(_TRIAL_ROWS, len(order) // 4 + 1 if number else len(order))
        if self.weights is not None:
            order = np.concatenate([weighted_shuffle(order, self.weights, rng), order])
        order = sample(order, None if self.regression else base.labels[:, 0], count)
        return select(base, order, self.regression, rng)

    def tolerance(self, base: BoundaryTrees, queries: Floats, labels: Array) -> Floats:
        """The tolerance, (targets,), whose tree does best, with a small penalty for size."""
        scale = deviations(base.labels)
        trial = Grower(self.settings, self.rows[:_TRIAL_ROWS], self.weights, self.regression)
        best, least = _TOLERANCES[-1], np.inf
        for share in _TOLERANCES:
            tree = trial.tree(base._replace(tolerance=share * scale), 0)
            found = find(tree, queries)
            residuals = (vote(tree, found.nodes, found.distances, 0) - labels) / scale
            penalty = 0.02 * tree.size / len(trial.rows) + 0.04 * share
            cost = np.sqrt(np.square(residuals).mean()) * (1 + penalty)
            if cost <= least:
                best, least = share, cost
        return best * scale


def _each_tree(
    make: Callable[[int], BoundaryTrees], count: int, description: str, progress: Progress
) -> list[BoundaryTrees]:
    """Trees by number, on all threads."""
    pool = ThreadPoolExecutor(available_threads())
    try:
        jobs = [pool.submit(make, number) for number in range(count)]
        return [job.result() for job in progress.track(jobs, description)]
    finally:
        pool.shutdown(cancel_futures=True)


def joined_trees(trees: list[BoundaryTrees]) -> BoundaryTrees:
    return join(trees[0], [breadth_first(tree) for tree in trees])


def _fit_temperature(found: Found, chosen: Ints, labels: Ints, weights: Floats | None) -> float:
    """The temperature with the least log loss on validation rows."""
    distances = found.to_classes
    known = np.flatnonzero(labels < distances.shape[1])
    scale = float(np.median(np.ptp(distances, axis=1))) or 1.0
    if not len(known):
        return scale
    # As in Platt scaling: a few rows that were all right do not prove that the model always is.
    smoothing = 1 / (len(known) + 2)

    def loss(temperature: float) -> float:
        logs = np.log(probabilities(distances, chosen, temperature))[known]
        right = logs[np.arange(len(known)), labels[known]]
        each = (1 - smoothing) * right + smoothing * logs.mean(axis=1)
        return -float(np.average(each, weights=None if weights is None else weights[known]))

    coarse = min(scale * np.geomspace(1e-3, 1e2, 21), key=loss)
    return float(min(coarse * np.geomspace(0.55, 1.8, 21), key=loss))
