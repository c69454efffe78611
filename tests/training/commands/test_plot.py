import numpy as np
import pandas as pd
import pytest
from PIL import Image

import softwood
from softwood.explain.summary import Rules
from softwood_training import SoftForestClassifier, SoftForestRegressor, plot

QUICK = {"trees": 4, "depth": 3, "epochs": 3, "sparsity": 0.5, "bins": False}


@pytest.fixture(scope="module")
def made(tmp_path_factory, example_models):
    """Each model, with a file of its rows."""
    folder, random = tmp_path_factory.mktemp("plots"), np.random.default_rng(0)
    points, pictures = random.normal(size=(80, 2)), random.random((80, 5, 5))
    np.savez(folder / "plane.npz", x=points, y=points[:, 0])
    np.savez(folder / "pictures.npz", x=pictures)
    (folder / "moons.csv").write_text("x,y,moon\n0,1,upper\n1,-0.5,lower\n2,0,lower\n")
    plane = SoftForestRegressor(**QUICK).fit(points, points[:, 0])
    labels = np.where(pictures[:, 0, 0] > 0.5, r"$\notmath{$", "高")
    images = SoftForestClassifier(**QUICK).fit(pictures, labels)
    return {
        "penguins": (example_models / "penguins", example_models / "penguins.csv"),
        "moons": (example_models / "moons", folder / "moons.csv"),
        "plane": (plane.save(folder / "plane"), folder / "plane.npz"),
        "images": (images.save(folder / "images"), folder / "pictures.npz"),
    }


@pytest.mark.parametrize(
    "asked",
    [
        *(f"penguins {each}" for each in ("waterfall", "tree", "importance")),
        *(f"plane {each}" for each in ("surface", "wavelets", "tree", "path")),
        *(f"images {each}" for each in ("pixels", "importance", "waterfall")),
        *(f"moons {each}" for each in ("surface", "tree", "path")),
    ],
)
def test_a_picture_is_drawn(cli, made, tmp_path, asked):
    name, picture = asked.split()
    model, data = made[name]
    assert cli("plot", model, picture, data, "--row", 2, "--out", tmp_path / "a.png").code == 0
    with Image.open(tmp_path / "a.png") as drawn:
        assert np.ptp(np.asarray(drawn.convert("RGB")), axis=2).max() > 50  # it has colour


def test_python_draws_the_same_pictures(made):
    model, rows = softwood.load(made["penguins"][0]), pd.read_csv(made["penguins"][1])
    steps = model.explain(rows[:1])[0]["summary"]["steps"]
    figure = plot(model, "path", rows[:1])
    assert steps[0]["condition"] in [each.get_text() for each in figure.axes[0].get_yticklabels()]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert plot(softwood.load(made["moons"][0]), "surface", [[0, 1]], ["upper"]).axes
    with pytest.raises(softwood.SoftwoodError, match="of one row"):
        plot(model, "waterfall", rows)
    with pytest.raises(softwood.SoftwoodError, match="a label for each"):
        plot(model, "wavelets", rows)


def test_the_tree_shows_each_condition_whole():
    rows = pd.DataFrame({"a_long_name_" * 14: np.arange(200.0)})
    fitted = SoftForestRegressor(**QUICK).fit(rows, np.arange(200))
    drawn = "".join(text.get_text() for text in plot(fitted, "tree").axes[0].texts)
    assert all(
        rule.condition.replace(" ", "") in drawn.replace(" ", "") for rule in Rules(fitted.model_)
    )


def test_an_svg_needs_no_data_for_the_whole_forest(cli, made, tmp_path):
    assert cli("plot", made["penguins"][0], "wavelets", "--out", tmp_path / "a.svg").code == 0
    assert "smoothness" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("penguins surface", "exactly two numeric columns"),
        ("penguins pixels", "needs an image model"),
        ("penguins embedding", "of a boundary model"),
        ("moons waterfall", "of a forest"),
        ("penguins tree --row 999", "has 344 rows"),
        ("penguins tree --tree 9999", "no tree 9999: they count from 0 to"),
        ("penguins waterfall --target Emperor", "no class 'Emperor'"),
    ],
)
def test_a_mistake_is_explained(cli, made, tmp_path, asked, message):
    name, picture, *flags = asked.split()
    ran = cli("plot", made[name][0], picture, made[name][1], *flags, "--out", tmp_path / "a.png")
    assert ran.code == 1
    assert message in ran.err
