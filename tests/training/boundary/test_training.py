from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from sklearn.datasets import make_moons
from torch import nn

from boundaries import bars, blobs, dataset, trained
from softwood.bundle import GRAPH
from softwood.errors import CellError, SettingError
from softwood.loading import open_bundle
from softwood_training.boundary import embeddings, fitting
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.networks import export

X, Y = blobs(400, apart=4)
QUICK = {"embedding": "mlp", "width": 32, "epochs": 15}


def error(model, x, y):
    return np.mean(model.predict(x) != y)


def test_learning_shrinks_the_half_moons_tree_and_its_error():
    (x, y), test = (make_moons(n, noise=0.1, random_state=n) for n in (1000, 2000))
    raw, learned = trained(x, y), trained(x, y, embedding="mlp", width=64, epochs=40)
    assert learned.nodes <= 6 < raw.nodes
    assert error(learned, *test) <= 0.005


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "published", "epochs": 40},
        {"metric": "cosine"},
        {"trees": 3},
        {"growth": "plain"},
        {"max_children": 2},
        {"effort": "quick", "epochs": None},
    ],
)
def test_each_way_of_training_learns(settings):
    assert error(trained(X, Y, **QUICK | settings), *blobs(300, seed=1, apart=4)) < 0.08


def test_a_learned_regression_ignores_the_columns_that_do_not_matter():
    x, test = np.random.default_rng(0).normal(size=(2, 1000, 8))
    y, truth = (1e6 + 1e3 * np.abs(each[:, 0]) for each in (x, test))
    raw, learned = trained(x, y), trained(x, y, **{**QUICK, "epochs": 40})
    errors = [np.abs(model.predict(test) - truth).mean() for model in (raw, learned)]
    assert errors[1] < errors[0] / 3
    assert 0 < learned.describe()["tolerance"][0] <= 0.5 * y.std()


@pytest.mark.parametrize(
    ("x", "y", "settings"),
    [
        (X, Y, QUICK),
        (X, X[:, :2], QUICK),
        (*bars(100), {**QUICK, "embedding": "cnn", "shift": 1}),
        (*bars(100, shape=(9, 12, 3)), {**QUICK, "embedding": "cnn"}),
        (*bars(100), {**QUICK, "embedding": nn.Conv2d(1, 2, 3)}),
    ],
)
def test_the_graph_agrees_with_torch(x, y, settings, monkeypatch):
    networks = []

    def noting(network, *rest):
        networks.append(network.eval())
        return export(network, *rest)

    monkeypatch.setattr(embeddings, "export", noting)
    model = trained(x, y, **settings)
    onnx.checker.check_model(model.bundle.graphs[GRAPH], full_check=True)
    if model.classes:
        assert error(model, x, y) < 0.1
    for rows in (1, 7, 1000):
        values = model.schema.parse(x[np.arange(rows) % len(x)] * 0.9)
        expected = networks[0](torch.from_numpy(model.encoder(values))).detach().numpy()
        np.testing.assert_allclose(model.embed(values), expected, atol=1e-4)


def test_a_seed_gives_one_model_and_the_users_module_is_left_alone():
    module = nn.Linear(4, 3)
    weights = module.weight.clone()
    models = [trained(X, Y, embedding=module, epochs=2, seed=seed) for seed in (1, 1, 2)]
    assert models[0].bundle.checksum == models[1].bundle.checksum != models[2].bundle.checksum
    assert torch.equal(module.weight, weights)


@pytest.mark.parametrize("settings", [{}, QUICK, {**QUICK, "trees": 3}])
def test_a_class_of_one_row_is_kept(settings):
    x, y = np.concatenate([X, [[-6, -6, -6, 9]]]), np.append(Y, 7)
    model = trained(x, y, **settings)
    assert model.predict(x[-1:]).tolist() == [7]


@pytest.mark.parametrize("settings", [{}, QUICK])
@pytest.mark.parametrize("y", [[0, 1], [0.5, 1.5]])
def test_two_rows_are_enough(settings, y):
    model = trained([[0], [1]], y, **settings)
    assert model.predict([[0], [1]]).tolist() == y
    assert model.bundle.scores == {}


def test_weights_decide_between_rows_that_disagree():
    data = dataset(np.tile(X, (2, 1)), np.concatenate([Y, (Y + 1) % 3]))
    for heavy, settings in [([1, 0], {"embedding": "none"}), ([1, 0.05], QUICK)]:
        weighted = replace(data, weights=np.repeat(heavy, len(X)).astype(float))
        model = open_bundle(train_boundary(weighted, None, BoundarySettings(**settings)))
        assert error(model, X, Y) < 0.1


def test_without_examples_the_bundle_holds_no_row():
    model = trained(X, Y, **QUICK, examples=False)
    assert "rows" not in model.bundle.arrays
    assert set(model.explain(X[:1])[0]["nearest"][0]["example"]) == {"id"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"embedding": "mpl"}, "--embedding cannot be 'mpl'"),
        ({"embedding": 3}, "--embedding cannot be 3"),
        ({"embedding": "cnn"}, "needs images"),
        ({"embedding": "mlp", "shift": 1}, "needs images"),
        ({"examples": False}, "the stored vectors are the rows"),
        ({"tolerance": 1}, "for regression"),
        ({"keep_all": True, "growth": "selective"}, "nothing to select"),
        ({"embedding": nn.Linear(9, 2)}, r"must turn \(rows, 4\)"),
        ({"embedding": "absent.onnx"}, "absent.onnx cannot be read"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(SettingError, match=message):
        trained(X, Y, **settings)


def encoder_file(path, module, shape, any_rows=True):
    axes = {"x": {0: "n"}} if any_rows else None
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(
            module,
            (torch.zeros(2, *shape),),
            path,
            input_names=["x"],
            dynamic_axes=axes,
            dynamo=False,
        )
    return path


@pytest.mark.parametrize("first", [True, False])
def test_a_frozen_image_encoder_gets_the_layout_it_declares(first, tmp_path):
    x, y = bars(60, shape=(8, 10, 3))
    module, given = (nn.Conv2d(3, 2, 3), x.transpose(0, 3, 1, 2)) if first else (nn.Linear(3, 2), x)
    file = encoder_file(tmp_path / "encoder.onnx", module, given.shape[1:])
    model = trained(x, y, embedding=file, standardise=False)
    expected = module(torch.tensor(given, dtype=torch.float32)).flatten(1).detach().numpy()
    np.testing.assert_allclose(model.transform(x), expected, atol=1e-3)
    assert model.describe()["guarded"]


def test_validation_rows_say_whether_a_frozen_encoder_wants_standardised_input(tmp_path):
    file = encoder_file(tmp_path / "encoder.onnx", nn.Tanh(), (4,))
    assert trained(X + 100, Y, embedding=str(file)).bundle.settings["standardise"] is True
    faint = X * [1, 1, 1, 1e-3] / 5
    file = encoder_file(tmp_path / "other.onnx", nn.Softshrink(1e-2), (24,))
    noisy = np.hstack([faint, np.random.default_rng(0).normal(size=(len(X), 20)) * 1e-3])
    assert trained(noisy, Y, embedding=str(file)).bundle.settings["standardise"] is False


def test_an_encoder_that_does_not_fit_is_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("not a graph")
    for file, message in [
        (tmp_path / "text.onnx", "no whole ONNX file"),
        (encoder_file(tmp_path / "wide.onnx", nn.Linear(9, 2), (9,)), "rows of 4 features"),
        (encoder_file(tmp_path / "two.onnx", nn.Flatten(0), (4,), False), "one vector for each"),
    ]:
        with pytest.raises(SettingError, match=message):
            trained(X, Y, embedding=file)


def test_a_row_whose_embedding_is_no_number_is_named(tmp_path):
    class Root(nn.Module):
        def forward(self, x):
            return x.sqrt()

    file = encoder_file(tmp_path / "root.onnx", Root(), (4,))
    model = trained(np.abs(X), Y, embedding=file, standardise=False)
    with pytest.raises(CellError, match=r"row 2.*NaN"):
        model.learn([[1, 1, 1, 1], [-1, 1, 1, 1]], [0, 0])


@pytest.mark.parametrize(("epochs", "goes_back"), [(3, False), (6, True)])
def test_only_a_run_that_may_overfit_goes_back_to_an_earlier_network(
    epochs, goes_back, monkeypatch
):
    def spoiled(best, network):
        nn.init.zeros_(network[0].weight)

    monkeypatch.setattr(fitting.BestWeights, "restore_if_better", spoiled)
    model = trained(*blobs(2000, apart=4), **QUICK | {"epochs": epochs})
    assert (error(model, X, Y) > 0.3) == goes_back
