import base64
import io
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from encoders import picture_file
from softwood.columns import ImageShape
from softwood.data.images import declared_pixels, open_picture, parse_images, shape_of
from softwood.errors import DataError, LimitError

SHAPE = ImageShape(height=2, width=3, channels=1, low=0, high=16)
PIXELS = np.arange(6).reshape(2, 3)


def encoded(array, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(array).save(file, kind)
    return base64.b64encode(file.getvalue()).decode()


def test_nested_flat_and_array_rows_agree():
    for rows in (
        [PIXELS.tolist()],
        [PIXELS.ravel().tolist()],
        PIXELS[None],
        PIXELS[None, ..., None],
    ):
        assert_array_equal(parse_images(rows, SHAPE), [np.arange(6)])


@pytest.mark.parametrize(
    ("row", "value"),
    [
        (encoded(np.full((20, 20), 255, np.uint8)), 16),
        (encoded(np.full((20, 20, 3), 255, np.uint8), "JPEG"), 16),
        (encoded(np.full((4, 4), 128 * 257, np.uint16)), 16 * 128 / 255),
        (encoded(np.full((4, 4, 4), [255, 255, 255, 0], np.uint8)), 0),
        ("data:image/png;base64," + encoded(np.full((1, 1), 255, np.uint8)), 16),
    ],
    ids=["png", "jpeg", "16-bit", "transparent", "data-url"],
)
def test_a_file_takes_the_models_size_and_range(row, value):
    assert_allclose(parse_images([row], SHAPE), np.full((1, 6), value), rtol=1e-6)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (PIXELS.T.tolist(), r"has shape \(3, 2\)"),
        ([[1, 2, 3], [4]], "regular array"),
        ([1e99] * 6, "infinite"),
        ("bm90IGEgcGljdHVyZQ==", "not a readable PNG or JPEG"),
        (encoded(np.zeros((9, 9), np.uint8), "EPS"), "not a readable PNG or JPEG"),
        (encoded(np.arange(900, dtype=np.uint8).reshape(30, 30))[:80], "not a readable PNG"),
    ],
)
def test_a_bad_picture_is_named(row, message):
    with pytest.raises(DataError, match=f"row 2: .*{message}"):
        parse_images([PIXELS, row], SHAPE)


def test_a_picture_past_the_limit_is_refused():
    with pytest.raises(LimitError, match="more than 99 pixels"):
        parse_images([encoded(np.zeros((10, 10), np.uint8))], SHAPE, max_pixels=99)


@pytest.mark.parametrize(("brightest", "white"), [(250, 255), (16, 16), (0.9, 1)])
def test_the_training_range_is_recognised(brightest, white):
    assert shape_of(np.array([[[0, 0, brightest]]])).high == white


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_pillow_would(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    file = picture_file(Image.fromarray(PIXELS.astype(np.uint8)), exif=exif)
    assert_array_equal(open_picture(file), ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


def test_damaged_exif_data_is_passed_over_unless_pillow_itself_refuses_the_file():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "a camera", 0x011A: 72, 0x0128: 2})
    whole, random = np.frombuffer(exif.tobytes(), np.uint8), np.random.default_rng(0)
    opened = 0
    for _ in range(300):
        damaged = whole.copy()
        damaged[random.integers(6, len(whole), 3)] = random.integers(0, 16, 3)
        file = picture_file(Image.new("RGB", (4, 4)), "JPEG", exif=damaged.tobytes())
        with suppress(ValueError):
            opened += open_picture(file).size == (4, 4)
    assert opened > 290


def test_a_header_gives_the_size_without_decoding():
    assert declared_pixels(encoded(np.zeros((30, 20), np.uint8))[:80]) == 600
    assert declared_pixels("no picture") == declared_pixels(b"") == 0
