"""Two servers and a browser for the web page's tests."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import encoders
import examples
from pupils import Pupil
from server import Server
from softwood.versions import STAGED
from visitors import PHONE, chromium

from .tabs import Tab


@pytest.fixture(scope="session")
def page_models(tmp_path_factory):
    """The example models, and small ones of every other kind."""
    from softwood_training import (
        BoundaryTreeClassifier,
        BoundaryTreeRegressor,
        SoftForestClassifier,
        SoftForestRegressor,
    )
    from softwood_training.cli.new import new

    folder = tmp_path_factory.mktemp("page")
    for name in examples.NAMES:
        examples.publish(folder, name)
    examples.publish(folder, "penguins", 2)
    for name in ("queued", "relabelled", "staged"):
        examples.publish(folder, name, like="penguins")
    (examples.publish(folder, "staged", 2, like="penguins") / STAGED).touch()
    texts, topics = encoders.tickets(60)
    reading = {
        "text": ["text"],
        "encoder": str(encoders.tiny_text_encoder(tmp_path_factory.mktemp("text"))),
    }
    random = np.random.default_rng(0)
    points = pd.DataFrame(random.random((14_000, 2)).round(4), columns=["x", "y"])
    few, sides = points[:200], np.where(points.x[:200] < 0.5, "left", "right")
    marked = few.rename(columns={"y": "<i>y</i>"}).assign(kind=random.choice(["<u>u", "v"], 200))
    marks = pd.Series(np.where(few.x < 0.5, "<b>x</b>", "=1+1"), name="<s>target</s>")
    pictures = random.integers(0, 256, (200, 6, 4, 3))
    bright = pictures[:, 0, 0, 0] > 127
    raw = {"embedding": "none"}
    quick = {"trees": 4, "depth": 2, "epochs": 20, "sparsity": 1.0, "bins": False}
    private = {"examples": False, "width": 8, "dimensions": 4, "epochs": 2}
    for name, estimator, rows, labels in (
        ("large", BoundaryTreeClassifier(**raw), points, random.integers(0, 8, len(points))),
        ("marked-tree", BoundaryTreeClassifier(**raw), marked, marks),
        ("marked-forest", SoftForestClassifier(**quick), marked, marks),
        ("sums", BoundaryTreeRegressor(**raw, trees=3, tolerance=0.2), few, few.x + few.y),
        ("private", BoundaryTreeClassifier(**private), few, sides),
        ("picture-forest", SoftForestClassifier(**quick), pictures, bright),
        (
            "spread",
            SoftForestRegressor(**quick, interval=0.9),
            few,
            3 + few.x + few.y * random.random(200),
        ),
        (
            "tickets",
            SoftForestClassifier(**quick, **reading),
            pd.DataFrame({"text": texts}),
            topics,
        ),
    ):
        estimator.fit(rows, labels).save(folder / name)
    seeing = encoders.tiny_photo_encoder(tmp_path_factory.mktemp("photo"))
    new(
        [
            "--photos",
            "--encoder",
            str(seeing),
            "--target",
            "colour",
            "--out",
            str(folder / "photos"),
        ],
        standalone_mode=False,
    )
    return folder


@pytest.fixture(scope="session")
def open_server(page_models):
    with Server(page_models, log_predictions=1) as server:
        yield server


@pytest.fixture(scope="session")
def locked_server(tmp_path_factory):
    """Its keys are "reader" and "teächer"."""
    folder = tmp_path_factory.mktemp("locked")
    examples.publish(folder, "moons")
    for name in ("boundary", "forest-text"):  # of an earlier format, so their rows are private
        shutil.copytree(Path(__file__).parents[2] / "core/format2" / name, folder / f"old-{name}/1")
    keys = {"SOFTWOOD_READ_KEY": "reader", "SOFTWOOD_TEACH_KEY": "teächer"}
    with Server(folder, env=keys) as server:
        yield server


@pytest.fixture
def pupil(open_server):
    """`pupil(name)` is a client of one model. What it was taught is deleted after the test."""
    pupils = []
    yield lambda name: pupils.append(Pupil(open_server, name)) or pupils[-1]
    for each in pupils:
        for id in each.ids():
            each.delete(id)


# Playwright keeps an event loop running in this thread, which other folders' tests could not bear.
@pytest.fixture(scope="package")
def browser():
    if shutil.which("chromium") is None:
        pytest.skip("needs chromium on PATH (Debian: chromium)")
    with chromium() as running:
        yield running


@pytest.fixture(scope="package")
def tabs(browser, open_server):
    return functools.cache(lambda phone: Tab(browser, open_server, **(PHONE if phone else {})))


@pytest.fixture
def visit(browser, tabs):
    """A tab with no work in it: a shared one, or a new one for another server.

    The test fails if the tab met a script error or broke the page's policy.
    """
    shared, own = [], []

    def take(server=None, *, phone=False):
        if server:
            own.append(Tab(browser, server))
            return own[-1]
        shared.append(tabs(phone))
        shared[-1].faults.clear()
        return shared[-1]

    yield take
    for each in shared:
        each.start_again()
    for each in own:
        each.page.close()
    assert not [fault for each in shared + own for fault in each.faults]
