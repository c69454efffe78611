"""From labelled rows to a boundary model's bundle."""

from dataclasses import replace

import numpy as np

from softwood.boundary.calibration import probabilities
from softwood.boundary.examples import Examples
from softwood.boundary.finding import find
from softwood.boundary.growth import empty_tree, grow
from softwood.boundary.storage import Details, with_examples
from softwood.boundary.trees import BoundaryTrees, compact
from softwood.boundary.walk import vote
from softwood.bundle import GRAPH, Bundle
from softwood.dataset import Dataset
from softwood.errors import DataError, SettingError, quoted
from softwood.metrics.scores import validation_scores
from softwood.runtime.threads import available_threads
from softwood_training.boundary.embeddings import is_frozen, is_trained, make_embedding
from softwood_training.boundary.growing import Grower, each_tree, fit_temperature, forest
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.finishing import finished
from softwood_training.progress import Progress
from softwood_training.running.loops import Runner
from softwood_training.splitting import hold_out

# An embedding's last digits vary with the batch and the processor, by some 1e-6 of its length.
_ROUNDING = 1e-5


def train_boundary(
    data: Dataset,
    validation: Dataset | None,
    settings: BoundarySettings,
    progress: Progress | None = None,
    runner: Runner | None = None,
) -> Bundle:
    """Without `validation`, some of the rows are held out for it."""
    progress, runner = progress or Progress(), runner or Runner()
    _check(data, settings)
    data = replace(data, outcome=data.outcome.deciding(settings.positive, None))
    if data.weights is not None:
        data = data.take(np.flatnonzero(data.weights))
    if not len(data):
        raise DataError("there is no row with a weight above zero to train on")
    settings = _with_defaults(data, settings)
    if settings.standardise is not None:
        return _train(data, validation, settings, progress, runner)
    # Nothing in an ONNX file says what its input should be.
    ways = [replace(settings, standardise=each) for each in (False, True)]
    both = [_train(data, validation, way, progress, runner) for way in ways]
    best = min(both, key=lambda each: each.scores.get("log_loss", each.scores.get("rmse", 0)))
    taken = "standardised" if best.settings["standardise"] else "as it is"
    progress.note(f"The encoder does better on its input {taken}; --standardise overrules that.")
    return best


def keeps_any_row(settings: BoundarySettings) -> bool:
    """Whether trees grow from all the rows, so that memory must hold them."""
    return settings.keep_all or settings.growth == "plain" or not is_trained(settings)


def _check(data: Dataset, settings: BoundarySettings) -> None:
    trained, classes = is_trained(settings), data.outcome.classes
    if not (trained or is_frozen(settings) or settings.embedding == "none"):
        raise SettingError(
            f"--embedding cannot be {quoted(settings.embedding)}: give mlp, cnn, none, "
            "an .onnx file or, from Python, a torch module"
        )
    refusals = {
        "--embedding cnn needs images": settings.embedding == "cnn" and not data.schema.image,
        "--shift needs images": settings.shift and not data.schema.image,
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
    if (image := data.schema.image) and settings.shift >= max(image.height, image.width):
        raise SettingError(f"--shift {settings.shift} would move the images out of sight")


def _with_defaults(data: Dataset, settings: BoundarySettings) -> BoundarySettings:
    """The settings with the choices made that follow from the others."""
    raw = settings.embedding == "none"
    selective = is_trained(settings) and not settings.keep_all
    growth = settings.growth or ("selective" if selective else "plain")
    crown = 2 * len(data.outcome.classes) if growth == "selective" else 0
    standardise = settings.standardise
    if standardise is None and not is_frozen(settings):
        standardise = not (raw and settings.metric == "cosine")
    return replace(
        settings,
        growth=growth,
        max_children=settings.max_children or max(50, crown),
        guard=settings.guard is not False,
        standardise=standardise,
    )


def _train(
    data: Dataset,
    validation: Dataset | None,
    settings: BoundarySettings,
    progress: Progress,
    runner: Runner,
) -> Bundle:
    share = min(np.clip(300 / len(data), 0.1, 0.2), 3000 / len(data))
    rows, spare = hold_out(data, share if validation is None else 0.0, settings.seed)
    held = data.take(spare) if validation is None else validation
    if held.weights is not None:
        held = held.take(np.flatnonzero(held.weights))
    embedding = make_embedding(data.take(rows), held, settings, progress, runner)
    # With too few rows to hold any out, the fitted constants make do with the training rows.
    judged = held if len(held) else data
    vectors, queries = embedding.embed(data.values), embedding.embed(judged.values)

    raw, classes = settings.embedding == "none", len(data.outcome.classes)
    length = np.quantile(np.linalg.norm(queries, axis=1), 0.99)
    resolution = 0.0 if raw else float(_ROUNDING * length) ** 2
    tolerance = np.full(1 if classes else data.outcome.width, settings.tolerance or 0.0)
    base = empty_tree(vectors, data.labels, settings.max_children or 0, tolerance, resolution)
    grower = Grower(settings, rows, data.weights, regression=not classes)
    if not classes and settings.tolerance is None:
        base = base._replace(tolerance=grower.tolerance(base, queries, judged.labels))
    trees = grower.trees(base, progress)

    whole = forest(trees)
    found = find(whole, queries, classes, available_threads())
    outputs, chosen = vote(whole, found.nodes, found.distances, classes), None
    nearest = found.distances.min(axis=1)
    temperature = float(np.median(nearest)) or 1.0
    if classes:
        chosen = outputs[:, 0].astype(np.int64)
        temperature = fit_temperature(found, chosen, judged.labels, judged.weights)
        outputs = probabilities(found.gaps, chosen, temperature)

    if settings.growth == "plain" and len(spare):
        # The held-out rows have served their purpose, and a plain tree gains from every row.
        def finish(number: int) -> BoundaryTrees:
            order = np.random.default_rng([settings.seed, number]).permutation(spare)
            return grow(trees[number], order, keep_all=settings.keep_all)

        whole = forest(each_tree(finish, len(trees), "Adding the held-out rows", progress))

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
        schema=embedding.schema,
        outcome=data.outcome,
        graphs={GRAPH: embedding.graph},
        arrays={"usual": np.quantile(nearest, np.linspace(0, 1, min(len(nearest), 1000)))},
        settings=settings.recorded(),
        scores=validation_scores(data, held, outputs, chosen) if len(held) else {},
        details=details.model_dump(mode="json"),
    )
    grown, kept = compact(whole)
    shown = data.shown(kept) if data.schema.encoded else list(data.values[kept])
    bundle = with_examples(bundle, Examples(grown, data.outcome, data.example_ids(kept), shown))
    return finished(bundle, data, held, outputs[: len(held)])
