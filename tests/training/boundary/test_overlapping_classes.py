import numpy as np

from softwood_training import BoundaryTreeClassifier


def test_an_embedding_learns_although_the_classes_overlap():
    random = np.random.default_rng(0)
    X = random.normal(size=(9000, 40))
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.logistic(scale=0.4, size=len(X)) > 0
    tree = BoundaryTreeClassifier(epochs=10, width=64).fit(X[:6000], y[:6000])
    assert tree.score(X[6000:], y[6000:]) > 0.72
