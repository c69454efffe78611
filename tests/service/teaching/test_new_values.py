"""Lessons whose category or label the model has never seen, through a server."""

import pytest

import examples
from pupils import Pupil
from server import Server

ADELIE = {
    "bill_length_mm": 38.0,
    "bill_depth_mm": 18.0,
    "flipper_length_mm": 185,
    "body_mass_g": 3600,
    "sex": "male",
    "year": 2008,
}
ISLANDS = ["Atlantis", "Lemuria", "Avalon"]


@pytest.fixture(scope="module")
def penguins(tmp_path_factory):
    models = examples.publish(tmp_path_factory.mktemp("models"), "penguins").parents[1]
    with Server(models) as server:
        yield Pupil(server, "penguins")


def test_lessons_on_new_categories_hold_through_a_restart_an_export_and_a_delete(penguins):
    def answers():
        return penguins.predict(
            *({**ADELIE, "island": each, "body_mass_g": 3650} for each in ISLANDS)
        )

    assert answers() == ["Adelie"] * 3
    for island, label in [("Atlantis", "Gentoo"), ("Lemuria", "Chinstrap")]:
        reply = penguins.teach({"row": {**ADELIE, "island": island}, "label": label, "id": island})
        assert "warnings" not in reply
    assert answers() == ["Gentoo", "Chinstrap", "Adelie"]

    penguins.server.stop()
    penguins.server.start()
    assert answers() == ["Gentoo", "Chinstrap", "Adelie"]

    export = penguins.send("GET", "/examples/export").text
    for island in ISLANDS[:2]:
        penguins.delete(island)
    assert answers() == ["Adelie"] * 3

    again = export.replace("example_id", "old_id")
    penguins.send("POST", "/examples", content=again, headers={"content-type": "text/csv"})
    assert answers() == ["Gentoo", "Chinstrap", "Adelie"]


@pytest.mark.parametrize(
    ("label", "message"),
    [(1, "1 is a number"), (False, "true or false"), (["a", "b"], "a row has one label")],
)
def test_a_label_of_another_type_is_refused(penguins, label, message):
    before = penguins.standing()
    lesson = {"row": {**ADELIE, "island": "Dream"}, "label": label}
    assert message in penguins.teach(lesson, status=400)["error"]
    assert penguins.standing() == before
