"""Small training runs of either kind, which can be cut short and resumed."""

import time

from forest_tables import curved, quick
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest
from softwood_training.running.checkpoints import SavedCheckpoints
from softwood_training.running.ranks import ALONE
from softwood_training.running.runner import Runner

SETTINGS = {
    "search": ForestSettings(trees=2, depth=2, epochs=4, bins=False),
    "backbone": quick(trees=2, epochs=4, embedding="mlp", schedule="alternating"),
    "boundary": BoundarySettings(epochs=30, width=16),
}


class Cut(Exception):
    pass


class Watched(SavedCheckpoints):
    """Writes at every chance, and ends the run after `most` of them."""

    def __init__(self, folder, data, settings, ranks, most):
        super().__init__(folder, 0, [data], settings, ranks, print)
        self.folder, self.kept, self.most = folder, [], most

    def keep(self, key, state):
        super().keep(key, state)
        self.kept.append(next(self.folder.glob(".checkpoint-*.pt")).read_bytes())
        if len(self.kept) == self.most:
            raise Cut


def trained(name, folder, most=None, ranks=ALONE, task="three"):
    """The bundle, or None if the run was cut, and each checkpoint that it wrote."""
    data, settings = curved(task, rows=203), SETTINGS[name]
    checkpoints = Watched(folder, data, settings, ranks, most)
    checkpoints.open(resume=True)
    train = train_boundary if name == "boundary" else train_forest
    try:
        return train(data, None, settings, Runner(ranks, checkpoints)), checkpoints.kept
    except Cut:
        return None, checkpoints.kept


def wait_for_checkpoint(folder, process):
    while not any(folder.glob(".checkpoint-*.pt")):
        assert process.is_alive()
        time.sleep(0.01)
