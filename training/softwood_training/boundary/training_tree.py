"""The small tree that an embedding is trained against."""

import numpy as np
import torch

from softwood.arrays import Floats, Ints
from softwood.boundary.growth import empty_tree, grow
from softwood.boundary.trees import BoundaryTrees
from softwood_training.boundary.prototypes import crown, eccentricity, least_of_each
from softwood_training.running.checkpoints import State

_RECENT_ROWS = 1024


class TrainingTree:
    """The tree that training walks down, grown from the embeddings that recent steps gave anyway.

    It starts from one typical row of each group, so it is small from the first step on.
    """

    def __init__(self, groups: Ints, max_children: int, crowned: bool) -> None:
        self._groups = groups
        self._max_children, self._crowned = max_children, crowned
        self._rows: list[Ints] = []
        self._vectors: list[Floats] = []
        self.steady = 0
        """How many of the tree's first nodes are typical rows, and not chance picks."""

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
        typical = least_of_each(eccentricity(vectors, groups), groups)
        # Keeping the typical rows keeps every group in the tree, however rare.
        kept = np.union1d(np.arange(min(len(rows), _RECENT_ROWS)), typical)
        self._rows, self._vectors = [rows[kept]], [vectors[kept]]
        base = empty_tree(vectors, groups, self._max_children, np.zeros(1))
        if self._crowned:
            tree = grow(crown(base, typical), kept, room=16)
        else:
            tree = grow(base, rng.permutation(kept), room=128 + len(typical))
        self.steady = len(typical) if self._crowned else tree.size
        held = tree.nodes["example"].copy()
        tree.nodes["example"] = np.arange(tree.size)
        return tree, rows[held]
