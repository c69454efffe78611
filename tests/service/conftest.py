"""A server of the example models. Tests share it, and must leave it as they found it."""

import pytest

from server import Server
from stores import cluster, holds, state  # noqa: F401


@pytest.fixture(scope="session")
def example_server(example_models):
    with Server(example_models, grpc_port=0) as server:
        yield server


@pytest.fixture
def http(example_server):
    return example_server.client
