"""Models of text and photos, from Python and the command line."""

import base64
import gc
import io
import json
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import softwood
from encoders import COLOURS, MAX_TOKENS, TOPICS, photos, picture_file, tickets
from softwood.errors import DataError, LimitError
from softwood_training import BoundaryTreeClassifier, SoftForestClassifier, SoftForestRegressor

QUICK = {"trees": 8, "depth": 3, "epochs": 40, "sparsity": 0}
KINDS = {
    "forest": (SoftForestClassifier, QUICK),
    "boundary": (BoundaryTreeClassifier, {"epochs": 5}),
}


@pytest.fixture(scope="module", params=KINDS)
def saved(request, text_folder, tmp_path_factory):
    kind, settings = KINDS[request.param]
    texts, labels = tickets(90)
    frame = pd.DataFrame({"age": np.arange(90) % 7, "body": texts})
    fitted = kind(text="body", encoder=text_folder, **settings).fit(frame, labels)
    return pickle.loads(pickle.dumps(fitted)).save(tmp_path_factory.mktemp("tickets"))


@pytest.fixture
def model(saved):
    return softwood.load(saved)


def rows_of(*texts):
    return [{"age": 3, "body": text} for text in texts]


def test_text_beside_a_number_is_learned(model):
    texts, labels = tickets(60, seed=1)
    assert np.mean(model.predict(rows_of(*texts)) == labels) > 0.9
    assert model.describe()["columns"][1]["encoder"]["name"] == "tiny-text"


def test_every_form_of_the_same_text_is_the_same_row(model):
    for same in (
        ["", None, np.nan, pd.NA, "  "],
        ["é\nrefund", "e\u0301\r\nrefund ", "e\u0301\nrefund".encode()],
        [7, "7"],
    ):
        values = model.schema.parse(rows_of(*same))
        assert_array_equal(values, values[[0] * len(same)])
    values = model.schema.parse(rows_of("", "NA", "nan", "👍", "\ud83d", "\0", "你好"))
    assert np.isfinite(values).all()
    assert len(set(values[:, 1])) == len(values)
    with pytest.raises(DataError, match="row 2, column 'body': expected one value"):
        model.predict(rows_of("late", ["late"]))


def test_a_data_frame_of_text_is_taught_and_shown(model):
    frame = pd.DataFrame(rows_of("the lid is cracked"))
    model.learn(frame, ["damage"])
    (each,) = model.explain(frame)
    assert (each["prediction"], each["lessons"][0]["row"]) == ("damage", *frame.to_dict("records"))


def test_a_long_text_is_cut_with_a_warning(model):
    fits = "refund " * (MAX_TOKENS - 2)
    with pytest.warns(softwood.DataWarning, match=f"row 2, column 'body'.*first {MAX_TOKENS} tok"):
        whole, cut = model.predict_proba(rows_of(fits, fits + "parcel " * 10**6))
    assert_allclose(whole, cut, atol=1e-6)


def test_an_explanation_shows_tickets_and_words(model):
    text = "  👍 please\r\nhelp invoice today"
    (explanation,) = model.explain(rows_of(text))
    assert explanation["prediction"] == "billing"
    assert explanation["words"][0]["text"] == "invoice"
    assert explanation["words"][0]["weight"] > 0
    assert all(text[each["start"] : each["end"]] == each["text"] for each in explanation["words"])
    assert set(explanation["similar"][0]["row"]["body"].split()) & set(TOPICS["billing"])
    if model.kind == "forest":
        assert model.attributions(rows_of(text)).shape == (1, 2)
    for target, word in {"login": "password", "billing": "invoice"}.items():
        (other,) = model.explain(rows_of("invoice password"), target=target)
        assert [each["text"] for each in other["words"] if each["weight"] > 0] == [word]
    assert model.explain(rows_of(""))[0]["words"] == []


@pytest.mark.filterwarnings("ignore::softwood.DataWarning")
@pytest.mark.parametrize("text", ["你好" * 9000, "late " * 9000, "x" * 9000])
def test_a_long_texts_explanation_is_small(model, text):
    model.learn(rows_of(*(text + str(at) for at in range(9))), ["delivery"] * 9)
    (explanation,) = model.explain(rows_of(text))
    assert len(json.dumps(explanation, ensure_ascii=False).encode()) < 20_000
    assert all(each["end"] <= 32 * MAX_TOKENS for each in explanation["words"])


def test_a_regression_has_words_in_its_own_units(text_folder):
    texts, labels = tickets(90)
    hours = [100.0 if each == "delivery" else 0.0 for each in labels]
    fitted = SoftForestRegressor(text="body", encoder=text_folder, **QUICK).fit(texts, hours)
    word = fitted.model_.explain(["my parcel"])[0]["words"][0]
    whole, without = fitted.predict(["my parcel", "my" if word["text"] == "parcel" else "parcel"])
    assert word["weight"] == pytest.approx(whole - without, rel=1e-3)


def test_versions_share_one_encoder_until_the_last_goes(text_folder, tmp_path, cli):
    (folder := tmp_path / "own").mkdir()  # its name makes this encoder unlike the other tests'
    for file in text_folder.iterdir():
        (folder / file.name).symlink_to(file)
    out = tmp_path / "model"
    for encoder in (folder, out):
        assert not cli(
            "new", "--target", "y", "--text", "x", "--encoder", encoder, "--out", out
        ).code
    first, second = softwood.load(out / "1"), softwood.load(out / "2")
    assert (
        first.schema.files is second.schema.files is pickle.loads(pickle.dumps(first.schema.files))
    )
    alive = weakref.ref(first.schema.files)
    del first, second
    gc.collect()
    assert alive() is None


def test_a_bundle_needs_neither_torch_nor_the_hub(saved):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "huggingface_hub", "onnx", "sklearn"]))
import softwood
print(softwood.load({str(saved)!r}).explain([[3, "password locked"]])[0]["prediction"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "login\n"


def test_the_commands_read_text(text_folder, tmp_path, cli):
    texts, labels = tickets(90)
    data, out = tmp_path / "tickets.csv", tmp_path / "model"
    pd.DataFrame({"body": texts, "age": np.arange(90) % 7, "queue": labels}).to_csv(
        data, index=False
    )
    train = ["train", data, "--target", "queue", "--model", "boundary", "--epochs", 5]
    assert "--text" in cli(*train, "--out", tmp_path / "without").err
    assert "tiny-text" in cli(*train, "--text", "body", "--encoder", text_folder, "--out", out).err
    predicted = pd.read_csv(io.StringIO(cli("predict", out, data).out))
    assert np.mean(predicted.prediction == labels) > 0.9
    data.write_text("body,age\nplease refund,3\n")
    assert 'Words that mattered: "refund" +' in cli("explain", out, data).out
    assert json.loads(cli("explain", out, data, "--json").out)["explanations"][0]["words"]


@pytest.fixture(scope="module")
def sorter(photo_folder):
    return BoundaryTreeClassifier(encoder=photo_folder, epochs=5).fit(*photos(30)).model_


def test_every_form_of_a_photo_gives_one_vector(sorter, tmp_path):
    file = photos(1, seed=1)[0][0]
    (path := tmp_path / "red.png").write_bytes(file)
    text, picture = base64.b64encode(file).decode(), Image.open(io.BytesIO(file))
    files = [file, path, text, f"data:image/png;base64,{text}", {"image": text}, [text]]
    values = sorter.schema.parse(
        [*files, picture, np.asarray(picture), np.asarray(picture).tolist()]
    )
    assert_array_equal(values[:, 1:], values[[0] * 9, 1:])
    assert len(set(values[: len(files), 0])) == 1
    assert sorter.predict(pd.DataFrame({"image": [text]})).tolist() == ["red"]
    with pytest.raises(DataError, match="row 1"):
        sorter.predict([str(path)])


def test_transparency_is_white_and_a_phones_photo_is_upright(sorter):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 30, 4), np.uint8)
    pixels[..., 3] = np.where(pixels[..., 3] < 128, 0, 255)
    on_white = Image.fromarray(np.where(pixels[..., 3:], pixels[..., :3], 255).astype(np.uint8))
    (exif := Image.Exif())[0x0112] = 6
    turned = picture_file(on_white.transpose(Image.Transpose.ROTATE_90), exif=exif)
    files = [picture_file(on_white), picture_file(Image.fromarray(pixels)), turned]
    values = sorter.schema.parse(files)[:, 1:]
    assert_array_equal(values, values[[0, 0, 0]])


@pytest.mark.parametrize(
    ("mode", "size", "kind"),
    [
        ("RGB", (1, 60_000), "PNG"),
        ("P", (1, 1), "PNG"),
        ("LA", (9, 5), "PNG"),
        ("CMYK", (9, 5), "JPEG"),
    ],
)
def test_odd_pictures_are_answered(sorter, mode, size, kind):
    file = picture_file(Image.new(mode, size), kind)
    assert sorter.predict([file])[0] in COLOURS
    assert sorter.schema.shown([file])[0].startswith("data:image/jpeg")


@pytest.mark.parametrize("cell", [None, "", b"GIF89a", {"photo": "x"}, [[1, 2], [3]], [[999]], 7])
def test_a_bad_photo_is_named(sorter, cell):
    with pytest.raises(DataError, match=r"row 2: .*PNG or JPEG"):
        sorter.predict([photos(1)[0][0], cell])


def test_a_photo_past_the_limit_is_refused(sorter):
    with pytest.raises(LimitError, match="more than 99 pixels"):
        sorter.schema.parse(photos(1)[0], max_pixels=99)


def test_the_commands_read_a_folder_and_explain_with_thumbnails(photo_folder, tmp_path, cli):
    data, out = tmp_path / "photos", tmp_path / "model"
    for at, (file, label) in enumerate(zip(*photos(30, kind="JPEG"), strict=True)):
        (data / label).mkdir(parents=True, exist_ok=True)
        (data / label / f"{at}.jpg").write_bytes(file)
    quick = [f"--{name}={value}" for name, value in QUICK.items()]
    assert not cli("train", data, "--encoder", photo_folder, "--out", out, *quick).code
    assert cli("predict", out, data).out.count("\n") == 31
    assert "base64" not in cli("explain", out, data / "red/0.jpg").out
    (explanation,) = json.loads(cli("explain", out, data / "red/0.jpg", "--json").out)[
        "explanations"
    ]
    thumbnail = base64.b64decode(explanation["similar"][0]["row"].partition(",")[2])
    assert_allclose(np.mean(Image.open(io.BytesIO(thumbnail)), (0, 1)), COLOURS["red"], atol=10)

    (data / "red/broken.jpg").write_bytes(b"not a picture")
    assert "broken.jpg: not a readable" in cli("evaluate", out, data).err
