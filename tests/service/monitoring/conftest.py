"""Servers that log predictions."""

import itertools

import numpy as np
import pytest

import examples
from examples import publish
from pupils import Pupil
from server import Server, eventually
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.monitoring.drift import with_drift_baseline

_NAMES = itertools.count()


@pytest.fixture(scope="session")
def referenced(tmp_path_factory):
    """The example models, with a reference of some rows as if they were trained on those."""
    folder = tmp_path_factory.mktemp("referenced")
    for name in examples.NAMES:
        model = examples.load(name)
        values = model.schema.parse(examples.rows(name, 300))
        data = Dataset(model.schema, model.target_schema, values, np.zeros(len(values)))
        with_drift_baseline(model.bundle, data, model).save(folder / name)
    return folder


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def logging_server(request, tmp_path_factory):
    models = tmp_path_factory.mktemp("logged")
    publish(models, "diabetes")
    flags = {"log_predictions": 1, "poll_seconds": 0.05}
    if request.param == "postgresql":
        flags["state"] = request.getfixturevalue("cluster").new_store()
    with Server(models, **flags) as server:
        yield server


@pytest.fixture
def fresh(logging_server, referenced):
    """Serve an example under a name of its own, and give that model's address."""
    names = []

    def serve(like):
        names.append(name := f"{like}-{next(_NAMES)}")
        Bundle.read(referenced / like).save(logging_server.models / name)
        eventually(lambda: logging_server.client.get(f"/v1/models/{name}").is_success, 120)
        return f"/v1/models/{name}"

    yield serve
    for name in names:
        Pupil(logging_server, name).remove()
