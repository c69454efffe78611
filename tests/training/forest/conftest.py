import pytest


@pytest.fixture(autouse=True)
def few_rows_for_importance(monkeypatch):
    """Importance by permutation would take longer than all the training here, and is not read."""
    monkeypatch.setattr("softwood.forest.statistics.IMPORTANCE_ROWS", 8)


@pytest.fixture(autouse=True)
def no_summary_tree(monkeypatch):
    """It too would take longer than these small forests do, and has tests of its own."""
    monkeypatch.setattr("softwood_training.finishing.with_summary", lambda bundle, _: bundle)
