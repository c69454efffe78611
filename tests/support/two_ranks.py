"""Run by each of two ranks: trains in several ways, and leaves the results in a folder."""

import os
import signal

import torch

from forest_tables import curved, quick
from interruptions import trained
from softwood.errors import DataError
from softwood.forest import statistics
from softwood_training import SoftForest
from softwood_training.forest.losses import Objective, fitted_loss
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.running.ranks import ALONE, launched

# The first optimiser imports much more of torch. Here, that happens once, before the ranks fork.
torch.optim.AdamW([torch.zeros(1)])


def solved(ranks):
    """Each rank's leaves, solved on its share of some rows."""
    torch.manual_seed(0)
    data = curved("values", rows=121)
    loss = fitted_loss(data, quick())
    forest = SoftForest(4, loss.outputs, trees=4, depth=2)
    share = data.take(slice(ranks.number, None, ranks.count))
    inputs = torch.tensor(share.values, dtype=torch.float32)
    solve_leaves(forest, inputs.__getitem__, Objective.of(loss, share), 300, ranks=ranks)
    return ranks.collect(forest.leaves.value.detach)


def mistaken(ranks):
    def make():
        if ranks.number:
            raise DataError("no such cell")
        return [0, 1]

    try:
        ranks.all_to_all(make)
    except DataError as error:
        return str(error)


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def lead(ranks, folder):
    statistics.IMPORTANCE_ROWS = 8
    ranks.send_task(solved, 1)
    results = {"together": solved(ranks), "alone": solved(ALONE)}
    ranks.send_task(mistaken, 1)
    results["mistake"] = mistaken(ranks)
    for name in ("search", "backbone", "boundary"):
        whole, history = trained(name, folder / name, ranks=ranks)
        file = next((folder / name).iterdir())
        file.write_bytes(history[-3])
        resumed, rest = trained(name, folder / name, ranks=ranks)
        results[name] = whole.checksum, resumed.checksum, len(rest), whole.scores["error"]
        (folder / f"{name}.pt").write_bytes(history[-2])
    torch.save(results, folder / "results.pt")
    ranks.send_task(die, 1)
    ranks.all_reduce(torch.zeros(1))


def main(folder):
    with launched("cpu") as ranks:
        ranks.serve_tasks() if ranks.number else lead(ranks, folder)
