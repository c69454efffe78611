import pytest

from softwood.data.files.options import FileOptions, Roles
from softwood_training.data.reading import read_training


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return save


@pytest.fixture
def notes():
    return []


@pytest.fixture
def trained_on(notes):
    def read(*files, target="y", options=None, **roles):
        roles = Roles(target=(target,) if target else (), **roles)
        return read_training(files, options or FileOptions(), roles, notes.append)

    return read
