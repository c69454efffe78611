"""The shape of a forest's trees, which pruning leaves ragged."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softwood.arrays import Array, Ints


@dataclass(frozen=True)
class Trees:
    """All nodes of all trees, in one numbering: first the gates, level by level, then the leaves.

    So a parent always comes before its children, and node `gates + i` is leaf `i`. A tree that
    was pruned away whole has a leaf as its root.
    """

    roots: Ints
    """(trees,) int64."""
    left: Ints
    """(gates,) int64."""
    right: Ints
    """(gates,) int64. A gate's probability is that of going here."""

    @classmethod
    def complete(cls, count: int, depth: int) -> "Trees":
        """Full trees. Each level lists all left children of the level above, then all right."""
        widths = count * 2 ** np.arange(depth)
        width = np.repeat(widths, widths)
        left = np.arange(len(width)) + width
        return cls(np.arange(count), left, left + width)

    @property
    def gates(self) -> int:
        return len(self.left)

    @property
    def leaves(self) -> int:
        return self.gates + len(self.roots)

    @property
    def nodes(self) -> int:
        return self.gates + self.leaves

    @cached_property
    def levels(self) -> list[Ints]:
        """The nodes at each depth: the left children of the gates above, then the right."""
        levels = [self.roots]
        while len(gates := levels[-1][levels[-1] < self.gates]):
            levels.append(np.concatenate([self.left[gates], self.right[gates]]))
        return levels

    @cached_property
    def parent(self) -> Ints:
        """(nodes,); -1 for a root."""
        parent = np.full(self.nodes, -1)
        parent[self.left] = parent[self.right] = np.arange(self.gates)
        return parent

    @cached_property
    def depth(self) -> Ints:
        """(nodes,); 0 for a root."""
        depth = np.zeros(self.nodes, dtype=np.int64)
        for at, level in enumerate(self.levels):
            depth[level] = at
        return depth

    @cached_property
    def tree(self) -> Ints:
        """(nodes,): the tree that each node is in."""
        tree = np.zeros(self.nodes, dtype=np.int64)
        tree[self.roots] = np.arange(len(self.roots))
        for level in self.levels[1:]:
            tree[level] = tree[self.parent[level]]
        return tree

    @cached_property
    def number(self) -> Ints:
        """(nodes,): a root is 0 and the children of n are 2n + 1 and 2n + 2, pruned or not."""
        number = np.zeros(self.nodes, dtype=np.int64)
        for level in self.levels:
            gates = level[level < self.gates]
            number[self.left[gates]] = 2 * number[gates] + 1
            number[self.right[gates]] = 2 * number[gates] + 2
        return number

    def path(self, node: int) -> list[int]:
        """The nodes from the root down to this one."""
        path = [node]
        while (node := int(self.parent[node])) >= 0:
            path.append(node)
        return path[::-1]

    def pruned(self, keep: Array) -> tuple["Trees", Ints]:
        """The trees with only these gates, (gates,) bool, among which are all their ancestors.

        Also gives each new node's number in these trees. Both gates and leaves of the result
        are in the order of its `levels`.
        """
        kept = np.concatenate([keep, np.zeros(self.leaves, dtype=bool)])
        order = np.concatenate(self.levels)
        order = order[(self.parent[order] < 0) | kept[self.parent[order]]]
        gates = order[kept[order]]
        old = np.concatenate([gates, order[~kept[order]]])
        new = np.empty(self.nodes, dtype=np.int64)
        new[old] = np.arange(len(old))
        return Trees(new[self.roots], new[self.left[gates]], new[self.right[gates]]), old
