"""Lessons belong to a model's name, and keep their meaning from one version to the next."""

import pytest

from pupils import teach
from softwood.lessons.state import Rename
from softwood_service.store.examples import WrongModel, row_for
from softwood_service.teaching.examples import Filters, page
from softwood_service.teaching.teach import edit_classes

LEFT = {"x": 0.1, "y": 0.4, "colour": "red"}


@pytest.fixture
def variant(bundles, train, files, tmp_path):
    """Add a bundle like `sides`, with some words of its file replaced."""

    def add(name, **words):
        text = files["sides"].read_text()
        for old, new in words.items():
            text = text.replace(old, new)
        (file := tmp_path / f"{name}.csv").write_text(text)
        bundles[name] = train([file], "side")
        return name

    return add


def test_a_lesson_in_the_old_coding_of_the_classes_makes_no_class(replicate, variant, tmp_path):
    words = replicate(tmp_path / "db")
    teach(words, {"id": "word", "row": LEFT, "label": "right"})
    numbers = replicate(tmp_path / "db", variant("recoded", left="0", right="1"), beside="sides")
    assert (numbers.latest.model.classes, numbers.latest.unfit) == ((0, 1), 1)
    [listed] = page(numbers, Filters(unfit=True), 10)["examples"]
    assert "'right' is from a version whose classes were of another type" in listed["unfit"]

    teach(numbers, {"id": "number", "row": LEFT, "label": 1})
    assert (words.catch_up().model.classes, words.latest.unfit) == (("left", "right"), 1)


def test_lessons_follow_classes_that_were_renamed_before_the_recoding(replicate, variant, tmp_path):
    numbers = replicate(tmp_path / "db", variant("recoded", left="0", right="1"))
    teach(numbers, {"row": LEFT, "label": 1})
    edit_classes(numbers, Rename({"0": "left", "1": "right"}))
    words = replicate(tmp_path / "db").latest
    assert (words.model.classes, words.unfit) == (("left", "right"), 0)
    assert words.model.predict([LEFT]).tolist() == ["right"]


@pytest.mark.parametrize(
    "words", [{"left": "spam"}, {"x,y,colour": "x,b,c"}], ids=["one class", "one column"]
)
def test_an_unrelated_model_under_an_old_name_is_refused_until_that_is_forgotten(
    replicate, variant, state, holds, cli, words
):
    secret = {"row": LEFT | {"note": "secret note"}, "label": "secret label"}
    teach(removed := replicate(state, name="tickets"), secret)
    teach(other := replicate(state, name="other"), {"row": LEFT, "label": "up"})
    with pytest.raises(WrongModel, match=r"other columns or classes.*softwood forget tickets"):
        replicate(state, variant("unrelated", **words), "tickets")
    # The same model, trained again into a new folder, keeps its lessons.
    assert replicate(state, "wider", "tickets").latest.examples == 1

    assert "still holds 'other', 'tickets'" in cli("forget", "ticket", "--state", state).out
    assert cli("forget", "tickets", "--state", state).code == 0
    assert not holds(b"secret note", b"secret label", b"tickets")
    assert (removed.catch_up().revision, other.catch_up().revision) == (0, 1)
    assert not removed.store.database.went_back_at
    assert replicate(state, "unrelated", "tickets").latest.examples == 0


def test_forgetting_makes_no_store(cli, tmp_path):
    ran = cli("forget", "tickets", "--state", tmp_path / "mistyped.db")
    assert ran.code and "no example store at" in ran.err and not any(tmp_path.iterdir())


def test_a_row_that_has_none_of_a_versions_columns_is_not_learned_as_a_blank(
    replicate, variant, tmp_path
):
    teach(replicate(tmp_path / "db"), {"row": LEFT, "label": "up"})
    taught = replicate(
        tmp_path / "db", variant("other", **{"x,y,colour": "a,b,c"}), beside="sides"
    ).latest
    assert (taught.unfit, taught.model.classes) == (1, ("left", "right"))


def test_a_bare_text_keeps_its_column_beside_a_new_one(replicate, bundles, tmp_path):
    from kinds import blank_encoded

    bundles["text"] = blank_encoded("text", "body")
    bundles["titled"] = blank_encoded("text", "title", "body")
    teach(replicate(tmp_path / "db", "text"), {"row": "my parcel", "label": "delivery"})
    titled = replicate(tmp_path / "db", "titled")
    [listed] = page(titled, Filters(), 10)["examples"]
    assert listed["unfit"] is None
    assert titled.latest.model.was_taught(titled.bundled.schema.parse([[None, "my parcel"]])).all()


def test_a_key_that_training_would_strip_is_not_hidden_by_a_missing_value(bundles):
    row = {" x": 0.1, "y": 0.4, "colour": "red"}
    assert row_for(bundles["wider"].schema, row, []) == row | {"z": None}
