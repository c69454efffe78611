import pytest


@pytest.fixture(autouse=True)
def few_rows_for_importance(monkeypatch):
    """Importance by permutation would take longer than all the training here, and is not read."""
    monkeypatch.setattr("softwood.forest.statistics.IMPORTANCE_ROWS", 8)
