"""Training an embedding: every step walks a batch down a small tree that is rebuilt as it goes."""

import copy
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from softwood.arrays import Array, Floats, Ints
from softwood.boundary.growth import empty_tree, grow
from softwood.boundary.trees import BoundaryTrees
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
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
from softwood_training.data.shards import Shards
from softwood_training.networks import shifted
from softwood_training.running.checkpoints import State
from softwood_training.running.jobs import Batches, learning_rate_factor
from softwood_training.running.ranks import Ranks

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


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    may_overfit: bool

    @classmethod
    def of(cls, data: Dataset, settings: BoundarySettings, rows_on_disk: int = 0) -> "Schedule":
        rows, convolutional = len(data) + rows_on_disk, settings.embedding == "cnn"
        batch = min(rows, 256 if rows > 10_000 and not convolutional else 128)
        epoch = rows / batch
        # A small table needs many passes to converge at all, and a large one few.
        passes, most = (30, 2400) if convolutional else (150, 3000)
        least = np.clip(3 * (1e6 / rows) ** 0.5, 1, 3) * epoch
        steps = int(max(np.clip(passes * epoch, 300, most), least) * _STEP_FACTORS[settings.effort])
        if settings.epochs:
            steps = -(-settings.epochs * rows // batch)
        rate = 5e-3 if data.schema.image else 1e-2
        return cls(steps, batch, rate, may_overfit=steps > _FEW_PASSES * epoch)

    def rate_at(self, step: int) -> float:
        return self.rate * learning_rate_factor(step + 1, self.steps, warm_up=1 / 7)


class Trainer:
    """The embedding's `jobs.Loop`. Ranks share the network, and each has a tree of its own."""

    def __init__(
        self,
        network: nn.Module,
        schedule: Schedule,
        held: Dataset,
        settings: BoundarySettings,
        data: Dataset,
        ranks: Ranks,
    ) -> None:
        self._network, self._data, self._settings = network.train(), data, settings
        self._shared = ranks.parallel(network)
        self._device = torch.device(settings.device)
        self._encode = Encoder(data.schema)
        self._rng = np.random.default_rng(settings.seed)
        self._centre, self._scale = data.labels.mean(axis=0), deviations(data.labels)
        if not data.target_schema.classes:
            self._cluster = clustering(self._targets(data.labels), _REGRESSION_GROUPS, self._rng)
        self._groups = groups = self._group_of(data.labels)
        from_prototypes = settings.loss != "published"
        self._tree = TrainingTree(groups, settings.max_children or 50, from_prototypes)
        self._noise = 0.1
        sample = self._encode(data.values[:: max(1, len(data) // 1000)])
        self._feature_scale = float(np.sqrt(sample.var(axis=0).mean()))

        self._optimiser = torch.optim.AdamW(
            network.parameters(), schedule.rate, weight_decay=0.05, fused=True
        )
        self._schedule, self.rounds = schedule, -(-schedule.steps // _REBUILD_EVERY)
        checked = weighted_shuffle(np.arange(len(held)), held.weights, self._rng)[:_CHECKED_ROWS]
        self._held, self._best = held.take(checked), BestWeights()
        self._recent_errors: list[Tensor] = []
        self._start_tree()
        batch, self._shard_batches = ranks.batch_share(schedule.batch), None
        if ranks.shards and sum(ranks.shards.sizes):
            # Only a row in memory can become a node, so every batch has some of those.
            more = int(batch * min(7 / 8, 1 / (1 + len(data) / sum(ranks.shards.sizes))))
            if more:
                self._shard_batches = _ShardBatches(ranks.shards, data.schema, more, settings.seed)
                batch -= more
        self._batches = self._drawn_batches(min(schedule.steps, _DRAWN_BATCHES), batch)

    def advance(self, number: int) -> None:
        steps = self._schedule.steps
        tree, node_rows = self._tree.rebuild(self._rng)
        for step in range(steps)[number * _REBUILD_EVERY :][:_REBUILD_EVERY]:
            loss, error = self._step(tree, node_rows, step)
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.param_groups[0]["lr"] = self._schedule.rate_at(step)
            self._optimiser.step()
            self._recent_errors.append(error)
            if (steps - 1 - step) % max(10, steps // _CHECKS) == 0 and len(self._held):
                errors = self._validation_errors(tree, node_rows, self._held).cpu()
                recent = torch.stack(self._recent_errors).mean()
                self._adapt_noise(float(recent), float(errors.mean()))
                self._best.update(self._network, errors)
                self._recent_errors.clear()

    def finish(self) -> None:
        # Errors also grow as the embedding shrinks. So where nothing is overfitted, going back
        # would trade the finished network for one that was still at a high learning rate.
        if self._schedule.may_overfit:
            self._best.restore_if_better(self._network)

    def state(self) -> State:
        return {
            "optimiser": self._optimiser.state_dict(),
            "random": self._rng.bit_generator.state,
            "tree": self._tree.state(),
            "noise": self._noise,
            "errors": self._recent_errors,
            "best": vars(self._best),
        }

    def restore(self, state: State) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        self._rng.bit_generator.state = state["random"]
        self._tree.restore(state["tree"])
        self._noise, self._best = state["noise"], BestWeights(**state["best"])
        self._recent_errors = [each.to(self._device) for each in state["errors"]]

    def _start_tree(self) -> None:
        """Give the first tree some rows, every group among them."""
        order = self._rng.permutation(len(self._data))
        firsts = order[np.unique(self._groups[order], return_index=True)[1]]
        rows = np.union1d(firsts, order[:256])
        self._tree.add(rows, self._embed_for_inference(self._data.values[rows]).cpu().numpy())

    def _drawn_batches(self, steps: int, batch: int) -> Ints:
        needed, rows = steps * batch, np.arange(len(self._data))
        epochs = [
            weighted_shuffle(rows, self._data.weights, self._rng)
            for _ in range(0, needed, len(rows))
        ]
        return np.concatenate(epochs)[:needed].reshape(steps, batch)

    def _step(self, tree: BoundaryTrees, node_rows: Ints, step: int) -> tuple[Tensor, Tensor]:
        """A batch's loss, and its mean error."""
        data, settings = self._data, self._settings
        batch = self._batches[step % _DRAWN_BATCHES]
        values, labels, groups = data.values[batch], data.labels[batch], self._groups[batch]
        if self._shard_batches:
            more = self._shard_batches[step]
            values, labels = np.vstack([values, more.values]), np.concatenate([labels, more.labels])
            groups = np.concatenate([groups, self._group_of(more.labels)])
        queries = self._features(values)
        if settings.shift and (image := data.schema.image):
            queries = shifted(queries, (image.height, image.width, image.channels), settings.shift)
        # Uniform noise is as good as Gaussian here, and several times cheaper to draw.
        amplitude = self._noise * self._feature_scale * 3**0.5
        queries = queries + torch.empty_like(queries).uniform_(-amplitude, amplitude)
        nodes = self._features(data.values[node_rows])
        vectors = self._scaled(self._shared(torch.cat([nodes, queries])))

        walks = losses.walk_batch(tree, vectors[: tree.size], vectors[tree.size :])
        known = np.concatenate([node_rows, batch])
        self._tree.add(known, walks.vectors[: len(known)])
        if data.target_schema.classes:
            classes = self._tensor(np.concatenate([data.labels[node_rows], labels]))
            loss = losses.classification_loss(walks, vectors, classes, settings.loss == "published")
        else:
            same = self._tensor(groups[:, None] == self._groups[node_rows])
            loss = self._squared_error(walks, node_rows, labels)
            loss = loss + _REGRESSION_PULL * losses.prototype_distance(walks, same)
        return loss.mean(), self._errors(walks, node_rows, labels).mean()

    def _errors(self, walks: losses.Walks, node_rows: Ints, labels: Floats) -> Tensor:
        """(rows,) the probability of a wrong class, or the squared error, on the scored nodes."""
        scored_nodes = torch.arange(len(node_rows), device=self._device) < self._tree.scored_nodes
        walks = replace(walks, distances=walks.distances.detach(), compared=scored_nodes[None])
        if not self._data.target_schema.classes:
            return self._squared_error(walks, node_rows, labels)
        wrong = self._tensor(labels[:, None] != self._data.labels[node_rows])
        return (losses.node_probabilities(walks) * wrong).sum(dim=1)

    def _squared_error(self, walks: losses.Walks, node_rows: Ints, labels: Floats) -> Tensor:
        both = self._data.labels[node_rows], labels
        return losses.squared_error(walks, *(self._tensor(self._targets(each)) for each in both))

    def _validation_errors(self, tree: BoundaryTrees, node_rows: Ints, held: Dataset) -> Tensor:
        nodes = self._embed_for_inference(self._data.values[node_rows])
        walks = losses.walk_batch(tree, nodes, self._embed_for_inference(held.values))
        return self._errors(walks, node_rows, held.labels)

    def _embed_for_inference(self, values: Floats) -> Tensor:
        """As the exported network would, and with no gradient."""
        self._network.eval()
        with torch.no_grad():
            batches = (self._features(values[rows]) for rows in chunks(len(values), 256))
            parts = [self._scaled(self._network(each)) for each in batches]
        self._network.train()
        return torch.cat(parts)

    def _adapt_noise(self, training: float, validation: float) -> None:
        """Raise the input noise until training rows are as hard as unseen ones, and no further."""
        change = np.clip(np.sqrt((validation + 1e-3) / (training + 1e-3)), 0.8, 1.25)
        self._noise = float(np.clip(self._noise * change, *_NOISE_BOUNDS))

    def _scaled(self, vectors: Tensor) -> Tensor:
        if self._settings.metric == "cosine":
            return nn.functional.normalize(vectors) * _COSINE_GAIN
        return vectors

    def _features(self, values: Floats) -> Tensor:
        return self._tensor(self._encode(values))

    def _group_of(self, labels: Array) -> Ints:
        return labels if self._data.target_schema.classes else self._cluster(self._targets(labels))

    def _targets(self, labels: Floats) -> Floats:
        return np.asarray((labels - self._centre) / self._scale, dtype=np.float32)

    def _tensor(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self._device)


class _ShardBatches:
    """Each step's rows from the shards."""

    def __init__(self, shards: Shards, schema: Schema, batch: int, seed: int) -> None:
        @lru_cache(maxsize=1)
        def part(number: int) -> Dataset:
            data, random = shards.load(number, schema), np.random.default_rng([seed, number])
            return data.take(weighted_shuffle(np.arange(len(data)), data.weights, random))

        self._part, self._batches = part, Batches(shards.sizes, batch, seed)

    def __getitem__(self, step: int) -> Dataset:
        number, rows = self._batches[step]
        return self._part(number).take(rows)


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
