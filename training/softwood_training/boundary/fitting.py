"""Training an embedding: every step walks a batch down a small tree that is rebuilt as it goes."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, groupby, islice, repeat
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor, nn

from softwood.arrays import Array, Floats, Ints
from softwood.boundary.growth import empty_tree, grow
from softwood.boundary.trees import BoundaryTrees
from softwood.data.dataset import Dataset
from softwood.runtime import chunks
from softwood.schema import Schema
from softwood_training.boundary import losses
from softwood_training.boundary.selection import (
    argmin_by_group,
    centroid_distances,
    clustering,
    deviations,
    prototype_tree,
    weighted_shuffle,
)
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.data.features import Features
from softwood_training.data.shards import Shards
from softwood_training.networks import shifted
from softwood_training.running.checkpoints import State
from softwood_training.running.ranks import Ranks
from softwood_training.running.runner import AfterRound, Job, batches, learning_rate_factor

_RECENT_ROWS = 1024  # whose embeddings the training tree grows from
_REBUILD_EVERY = 4  # steps
_CHECKS = 40  # on validation rows, in a run
_CHECKED_ROWS = 1000
_REGRESSION_GROUPS = 16
_REGRESSION_PULL = 0.005  # the weight of the distance to the prototype
_NOISE_BOUNDS = (0.01, 1.2)  # times the standard deviation of the features
# Unit vectors are at most 2 apart, which is too little for a softmax to be sure of anything.
_COSINE_GAIN = 8.0
_STEP_FACTORS = {"quick": 0.3, "normal": 1, "best": 3}  # times the usual steps
_FEW_PASSES = 4  # a run of no more epochs than this does not overfit
_DRAWN_BATCHES = 1 << 16  # after which they repeat


class TrainingTree:
    """The tree that training walks down, grown from the embeddings that recent steps gave anyway.

    It starts from a prototype of each group, which is a class or a range of the target. So
    it is small from the first step on.
    """

    def __init__(self, groups: Ints, max_children: int, from_prototypes: bool) -> None:
        self._groups = groups
        self._max_children, self._from_prototypes = max_children, from_prototypes
        self._rows: list[Ints] = []
        self._vectors: list[Floats] = []
        self.scored_nodes = 0
        """How many of the tree's first nodes are used to measure errors."""

    def add(self, rows: Ints, vectors: Floats) -> None:
        self._rows.insert(0, rows)
        self._vectors.insert(0, vectors)

    def state(self) -> State:
        rows, vectors = np.concatenate(self._rows), np.concatenate(self._vectors)
        return {"rows": torch.from_numpy(rows), "vectors": torch.from_numpy(vectors)}

    def restore(self, state: State) -> None:
        self._rows, self._vectors = [state["rows"].numpy()], [state["vectors"].numpy()]

    def rebuild(self, rng: np.random.Generator) -> tuple[BoundaryTrees, Ints]:
        """A tree whose node i holds example i, and the training row that each of them is."""
        rows, vectors = np.concatenate(self._rows), np.concatenate(self._vectors)
        groups = self._groups[rows]
        prototypes = argmin_by_group(centroid_distances(vectors, groups), groups)
        # Keeping the prototypes keeps every group in the tree, however rare.
        kept = np.union1d(np.arange(min(len(rows), _RECENT_ROWS)), prototypes)
        self._rows, self._vectors = [rows[kept]], [vectors[kept]]
        base = empty_tree(vectors, groups, self._max_children, np.zeros(1))
        if self._from_prototypes:
            tree = grow(prototype_tree(base, prototypes), kept, room=16)
        else:
            tree = grow(base, rng.permutation(kept), room=128 + len(prototypes))
        self.scored_nodes = len(prototypes) if self._from_prototypes else tree.size
        examples = tree.nodes["example"].copy()
        tree.nodes["example"] = np.arange(tree.size)
        return tree, rows[examples]


class EmbeddingJob(Job):
    """Trains an embedding. Ranks share the network, and each has a tree of its own."""

    rows: Dataset
    settings: BoundarySettings

    def __init__(
        self,
        network: nn.Module,
        data: Dataset,
        held: Dataset,
        settings: BoundarySettings,
        on_disk: int,
    ) -> None:
        rows, convolutional = len(data) + on_disk, settings.embedding == "cnn"
        self._batch = min(rows, 256 if rows > 10_000 and not convolutional else 128)
        epoch = rows / self._batch
        # A small table needs many passes to converge at all, and a large one few.
        passes, most = (30, 2400) if convolutional else (150, 3000)
        least = np.clip(3 * (1e6 / rows) ** 0.5, 1, 3) * epoch
        steps = int(max(np.clip(passes * epoch, 300, most), least) * _STEP_FACTORS[settings.effort])
        self._steps = -(-settings.epochs * rows // self._batch) if settings.epochs else steps
        self._may_overfit = self._steps > _FEW_PASSES * epoch
        super().__init__("embedding", network, data, settings, self._steps // _REBUILD_EVERY)

        self._rng = np.random.default_rng(settings.seed)
        self._centre, self._scale = data.labels.mean(axis=0), deviations(data.labels)
        if not data.target_schema.classes:
            self._cluster = clustering(self._targets(data.labels), _REGRESSION_GROUPS, self._rng)
        checked = weighted_shuffle(np.arange(len(held)), held.weights, self._rng)[:_CHECKED_ROWS]
        self._held, self._noise = held.take(checked), 0.1

    def run(self, ranks: Ranks, done: int, state: State, after_round: AfterRound) -> None:
        data, settings, rng, network = self.rows, self.settings, self._rng, self.module.train()
        features, self._groups = Features(data.schema, data.values), self._group_of(data.labels)
        self._encode, self._read = features.encoder, features.reader(self._tensor)
        sample = self._encode(data.values[:: max(1, len(data) // 1000)])
        self._feature_scale = float(np.sqrt(sample.var(axis=0).mean()))
        self._shared, rate = ranks.parallel(network), 5e-3 if data.schema.image else 1e-2
        optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)
        self._tree = self._first_tree()
        drawn = self._batches(ranks, done * _REBUILD_EVERY)
        best, recent_errors = BestWeights(), []
        if state:
            optimiser.load_state_dict(state["optimiser"])
            rng.bit_generator.state, self._noise = state["random"], state["noise"]
            self._tree.restore(state["tree"])
            best = BestWeights(**state["best"])
            recent_errors = [each.to(settings.device) for each in state["errors"]]

        def current_state() -> State:
            return {
                "optimiser": optimiser.state_dict(),
                "random": rng.bit_generator.state,
                "noise": self._noise,
                "tree": self._tree.state(),
                "best": vars(best),
                "errors": recent_errors,
            }

        for step, (batch, more) in enumerate(drawn, done * _REBUILD_EVERY):
            if step % _REBUILD_EVERY == 0:
                tree, node_rows = self._tree.rebuild(rng)
            loss, error = self._step(tree, node_rows, batch, more)
            optimiser.zero_grad()
            loss.backward()
            factor = learning_rate_factor(step, self._steps, warm_up=1 / 7)
            optimiser.param_groups[0]["lr"] = rate * factor
            optimiser.step()
            recent_errors.append(error)
            if (self._steps - 1 - step) % max(10, self._steps // _CHECKS) == 0 and len(self._held):
                errors = self._validation_errors(tree, node_rows).cpu()
                self._adapt_noise(float(torch.stack(recent_errors).mean()), float(errors.mean()))
                best.update(network, errors)
                recent_errors.clear()
            if (step + 1) % _REBUILD_EVERY == 0:
                after_round((step + 1) // _REBUILD_EVERY, current_state)
        # Errors also grow as the embedding shrinks. So where nothing is overfitted, going back
        # would trade the finished network for one that was still at a high learning rate.
        if self._may_overfit:
            best.restore_if_better(network)

    def _first_tree(self) -> TrainingTree:
        """It has some rows to grow from, with every group among them."""
        settings, order = self.settings, self._rng.permutation(len(self.rows))
        tree = TrainingTree(self._groups, settings.max_children or 50, settings.loss != "published")
        firsts = order[np.unique(self._groups[order], return_index=True)[1]]
        rows = np.union1d(firsts, order[:256])
        tree.add(rows, self._embed_for_inference(self.rows.values[rows]).cpu().numpy())
        return tree

    def _batches(self, ranks: Ranks, first: int) -> Iterator[tuple[Ints, Dataset | None]]:
        """From step `first` on: the numbers of rows in memory, and any rows from the shards."""
        data, shards, size = self.rows, ranks.shards, ranks.batch_share(self._batch)
        more: Iterator[Dataset | None] = repeat(None)
        # Only a row in memory can become a node, so every batch has some of those.
        on_disk = sum(shards.sizes) if shards else 0
        if shards and (count := int(size * min(7 / 8, on_disk / (on_disk + len(data))))):
            more = _shard_batches(shards, data.schema, count, self.settings.seed, first)
            size -= count
        needed, rows = min(self._steps, _DRAWN_BATCHES) * size, np.arange(len(data))
        epochs = [
            weighted_shuffle(rows, data.weights, self._rng) for _ in range(0, needed, len(rows))
        ]
        drawn = np.concatenate(epochs)[:needed].reshape(-1, size)
        return zip(islice(cycle(drawn), first, self._steps), more, strict=False)

    def _step(
        self, tree: BoundaryTrees, node_rows: Ints, batch: Ints, more: Dataset | None
    ) -> tuple[Tensor, Tensor]:
        """A batch's loss, and its mean error."""
        data, settings = self.rows, self.settings
        queries, labels = self._read(batch), data.labels[batch]
        if more:
            queries = torch.cat([queries, self._tensor(self._encode(more.values))])
            labels = np.concatenate([labels, more.labels])
        if settings.shift and (image := data.schema.image):
            queries = shifted(queries, image, settings.shift)
        # Uniform noise is as good as Gaussian here, and several times cheaper to draw.
        amplitude = self._noise * self._feature_scale * 3**0.5
        queries = queries + torch.empty_like(queries).uniform_(-amplitude, amplitude)
        vectors = self._scaled(self._shared(torch.cat([self._read(node_rows), queries])))

        walks = losses.walk_batch(tree, vectors[: tree.size], vectors[tree.size :])
        known = np.concatenate([node_rows, batch])
        self._tree.add(known, walks.vectors[: len(known)])
        if data.target_schema.classes:
            classes = self._tensor(np.concatenate([data.labels[node_rows], labels]))
            loss = losses.classification_loss(walks, vectors, classes, settings.loss == "published")
        else:
            groups = np.append(self._groups[batch], self._group_of(more.labels) if more else [])
            same = self._tensor(groups[:, None] == self._groups[node_rows])
            loss = self._squared_error(walks, node_rows, labels)
            loss = loss + _REGRESSION_PULL * losses.prototype_distance(walks, same)
        return loss.mean(), self._errors(walks, node_rows, labels).mean()

    def _errors(self, walks: losses.Walks, node_rows: Ints, labels: Floats) -> Tensor:
        """(rows,) the probability of a wrong class, or the squared error, on the scored nodes."""
        scored_nodes = self._tensor(np.arange(len(node_rows)) < self._tree.scored_nodes)
        walks = replace(walks, distances=walks.distances.detach(), compared=scored_nodes[None])
        if not self.rows.target_schema.classes:
            return self._squared_error(walks, node_rows, labels)
        wrong = self._tensor(labels[:, None] != self.rows.labels[node_rows])
        return (losses.node_probabilities(walks) * wrong).sum(dim=1)

    def _squared_error(self, walks: losses.Walks, node_rows: Ints, labels: Floats) -> Tensor:
        both = self.rows.labels[node_rows], labels
        return losses.squared_error(walks, *(self._tensor(self._targets(each)) for each in both))

    def _validation_errors(self, tree: BoundaryTrees, node_rows: Ints) -> Tensor:
        held, nodes = self._held, self._embed_for_inference(self.rows.values[node_rows])
        walks = losses.walk_batch(tree, nodes, self._embed_for_inference(held.values))
        return self._errors(walks, node_rows, held.labels)

    def _embed_for_inference(self, values: Floats) -> Tensor:
        """As the exported network would, and with no gradient."""
        self.module.eval()
        with torch.no_grad():
            inputs = (self._tensor(self._encode(values[rows])) for rows in chunks(len(values), 256))
            parts = [self._scaled(self.module(each)) for each in inputs]
        self.module.train()
        return torch.cat(parts)

    def _adapt_noise(self, training: float, validation: float) -> None:
        """Raise the input noise until training rows are as hard as unseen ones, and no further."""
        change = np.clip(np.sqrt((validation + 1e-3) / (training + 1e-3)), 0.8, 1.25)
        self._noise = float(np.clip(self._noise * change, *_NOISE_BOUNDS))

    def _scaled(self, vectors: Tensor) -> Tensor:
        if self.settings.metric == "cosine":
            return nn.functional.normalize(vectors) * _COSINE_GAIN
        return vectors

    def _group_of(self, labels: Array) -> Ints:
        return labels if self.rows.target_schema.classes else self._cluster(self._targets(labels))

    def _targets(self, labels: Floats) -> Floats:
        return np.asarray((labels - self._centre) / self._scale, dtype=np.float32)

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.settings.device)


def _shard_batches(
    shards: Shards, schema: Schema, size: int, seed: int, first: int
) -> Iterator[Dataset]:
    drawn = islice(batches(shards.sizes, size, seed), first, None)
    for part, steps in groupby(drawn, itemgetter(0)):
        data, random = shards.load(part, schema), np.random.default_rng([seed, part])
        data = data.take(weighted_shuffle(np.arange(len(data)), data.weights, random))
        yield from (data.take(rows) for _, rows in steps)


@dataclass
class BestWeights:
    """The weights that did best on validation rows, in case the final ones are clearly worse."""

    weights: dict[str, Tensor] | None = None
    errors: Tensor | None = None
    last: Tensor | None = None

    def update(self, network: nn.Module, errors: Tensor) -> None:
        self.last = errors
        if self.errors is None or errors.mean() < self.errors.mean():
            self.errors, self.weights = errors, copy.deepcopy(network.state_dict())

    def restore_if_better(self, network: nn.Module) -> None:
        if self.weights is None or self.errors is None or self.last is None or len(self.last) < 2:
            return
        # The best of many checks is also the luckiest, so it must win by two standard errors.
        worse = self.last - self.errors
        if worse.mean() > 2 * worse.std() / len(worse) ** 0.5:
            network.load_state_dict(self.weights)
