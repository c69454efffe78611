"""Run by each of two ranks: trains in several ways, and leaves the results in a folder."""

import os
import signal
import sys
from pathlib import Path

import torch

from forest_tables import curved, quick
from interruptions import trained
from softwood.errors import DataError
from softwood.forest import statistics
from softwood_training import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.running.ranks import ALONE, launched


def solved(ranks):
    """Each rank's leaves, solved on its share of some rows."""
    torch.manual_seed(0)
    data = curved("values", rows=121)
    whole = Objective.of(data, quick())
    forest = SoftForest(4, whole.outputs, trees=4, depth=2)
    share = data.take(slice(ranks.number, None, ranks.count))
    inputs = torch.tensor(share.values, dtype=torch.float32)
    solve_leaves(forest, inputs.__getitem__, whole.on(share), 300, ranks=ranks)
    return ranks.gathered(forest.leaves.value.detach())


def mistaken(ranks):
    def make():
        if ranks.number:
            raise DataError("no such cell")
        return [0, 1]

    try:
        ranks.exchanged(make)
    except DataError as error:
        return str(error)


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def lead(ranks, folder):
    statistics.IMPORTANCE_ROWS = 8
    ranks.hand(solved, 1)
    results = {"together": solved(ranks), "alone": solved(ALONE)}
    ranks.hand(mistaken, 1)
    results["mistake"] = mistaken(ranks)
    for name in ("backbone", "boundary"):
        whole, history = trained(name, folder / name, ranks=ranks)
        file = next((folder / name).iterdir())
        file.write_bytes(history[-3])
        resumed, rest = trained(name, folder / name, ranks=ranks)
        results[name] = whole.checksum, resumed.checksum, len(rest), whole.scores["error"]
        (folder / f"{name}.pt").write_bytes(history[-2])
    whole, history = trained("search", folder / "search", ranks=ranks)
    next((folder / "search").iterdir()).write_bytes(history[-3])
    resumed, rest = trained("search", folder / "search", ranks=ranks)
    results["toured"] = whole.checksum, resumed.checksum, len(rest)
    torch.save(results, folder / "results.pt")
    ranks.hand(die, 1)
    ranks.summed(torch.zeros(1))


if __name__ == "__main__":
    with launched("cpu") as ranks:
        ranks.work() if ranks.number else lead(ranks, Path(sys.argv[1]))
