import pytest

from encoders import tiny_photo_encoder, tiny_text_encoder


@pytest.fixture(scope="session")
def text_folder(tmp_path_factory):
    return tiny_text_encoder(tmp_path_factory.mktemp("text") / "tiny-text")


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    return tiny_photo_encoder(tmp_path_factory.mktemp("photo") / "tiny-photo")
