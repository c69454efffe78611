"""Trying a row on the web page, and the explanation that comes with its answer."""

import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from pupils import Pupil
from server import eventually
from visitors import pixels_of, png_of

GENTOO = {
    "island": "Biscoe",
    "bill_length_mm": 49.1,
    "bill_depth_mm": 14.2,
    "flipper_length_mm": 221,
    "body_mass_g": 5400,
    "sex": "male",
    "year": 2008,
}


def figures(locator):
    texts = locator.locator(".figure").all_inner_texts()
    return [float(each.replace("\u2212", "-").replace(",", "")) for each in texts]


def test_a_forest_shows_what_the_service_explains(visit, open_server):
    visitor = visit().open("diabetes")
    visitor.switch("penguins")
    page = visitor.enter(GENTOO).page

    wanted = Pupil(open_server, "penguins").explain(GENTOO)
    expect(visitor.prediction).to_have_text("Gentoo")
    expect(visitor.field("Why").locator("li")).to_have_text(wanted["reasons"])
    conditions = [step["condition"] for step in wanted["summary"]["steps"]]
    expect(visitor.field("Summary path").get_by_role("rowheader")).to_have_text(
        ["All training rows", *conditions, "Everything else about this row"]
    )
    parts = sorted(wanted["attributions"].values(), key=abs, reverse=True)
    amounts = [wanted["baseline"], *parts, wanted["output"]]
    assert figures(visitor.field("Attributions")) == pytest.approx(amounts, abs=0.06)
    answered = visitor.field("Probabilities").locator(".figure").first.inner_text()
    expect(visitor.field("Attributions").locator("li").last).to_contain_text(answered)

    path = wanted["paths"][1]
    page.get_by_text("The way through single trees").click()
    visitor.field("Tree").select_option(f"Tree {path['tree']}")
    # A gate's answer is its likelier side, also where the likeliest leaf is on the other.
    rights = [
        (step["direction"] == "right") == (step["probability"] >= 0.5) for step in path["steps"]
    ]
    answers = ["Yes (" if right else "No (" for right in rights]
    expect(visitor.field("Route").get_by_role("cell")).to_contain_text([*answers, "Leaf"])
    expect(visitor.field("Route").locator(".asks")).to_have_text([s["asks"] for s in path["steps"]])


def test_another_class_is_explained_as_a_loser_and_for_one_row_only(visit):
    visitor = visit().open("penguins").enter(GENTOO)

    visitor.field("Explain").select_option("Adelie")
    expect(visitor.field("Why")).to_contain_text("though the answer is Gentoo")
    expect(visitor.field("What each column adds")).to_contain_text("Gentoo scores higher")

    visitor.enter({"body_mass_g": 5500})
    expect(visitor.field("What each column adds")).to_contain_text("The score for Gentoo")
    expect(visitor.field("Explain")).to_have_value("the prediction")


def test_a_counterfactual_changes_only_what_is_allowed_and_can_be_tried(visit):
    visitor = visit().open("penguins").enter({"island": "Dream", "bill_length_mm": 38})
    before, card = visitor.prediction.inner_text(), visitor.field("What would change the answer")

    visitor.field("bill_length_mm may change").check()

    expect(card.locator(".chip")).to_contain_text(["bill_length_mm 38 →"])
    other = card.locator(".tag").inner_text()
    visitor.button("Try that row").click()
    expect(visitor.settle().prediction).to_have_text(other)
    assert other != before


def test_a_regression_shows_its_interval_its_comparables_and_the_way_to_a_goal(visit, open_server):
    visitor = visit().open("spread").enter({"x": 0.5, "y": 0.25})

    reply = Pupil(open_server, "spread").send("POST", "/predict", json={"rows": [[0.5, 0.25]]})
    shown = re.search(r"90% interval: (\S+) to (\S+)", visitor.answer.inner_text())
    assert list(map(float, shown.groups())) == pytest.approx(reply.json()["intervals"][0], 0.01)

    visitor.page.get_by_text("Comparable training rows").click()
    compared = visitor.page.get_by_role("table", name="Comparable training rows")
    expect(compared.get_by_role("rowheader")).to_have_count(6)
    ranked = Pupil(open_server, "spread").send("GET", "/importance").json()["importance"]
    expect(compared.get_by_role("columnheader")).to_contain_text(["Distance", *ranked])
    goal = float(visitor.prediction.inner_text()) + 0.1
    visitor.field("x may change").check()
    visitor.page.get_by_label("Wanted").fill(f"{goal:.2f}".replace(".", ","))
    visitor.page.keyboard.press("Enter")
    visitor.button("Try that row").click()
    assert float(visitor.settle().prediction.inner_text()) == pytest.approx(goal, abs=0.03)


def test_a_sample_and_a_gap_change_a_regression(visit, open_server):
    visitor = visit().open("diabetes")
    diabetes = Pupil(open_server, "diabetes")
    typical = {each["name"]: str(each["typical"]) for each in diabetes.describe()["columns"]}

    visitor.button("Sample").click()
    visitor.enter({"bmi": ""})

    row = {name: visitor.field(name).input_value() for name in typical}
    assert row != typical | {"bmi": ""}
    assert float(visitor.prediction.inner_text()) == pytest.approx(
        diabetes.predict(row)[0], abs=0.1
    )
    expect(visitor.field("Attributions")).to_contain_text("bmimissing")


def test_about_a_model_and_its_versions(visit, open_server):
    visitor = visit().open("penguins")
    visitor.go("About")

    importance = Pupil(open_server, "penguins").send("GET", "/importance").json()["importance"]
    expect(visitor.field("Importance").first.locator("li")).to_contain_text(list(importance))
    expect(visitor.page.get_by_role("row", name="island")).to_contain_text("Torgersen")
    expect(visitor.field("Scores")).to_contain_text("Log loss")
    expect(visitor.field("State")).to_contain_text("Version2")
    visitor.field("Version").select_option("version 1")
    expect(visitor.field("State")).to_contain_text("Version1")


def test_numbers_are_read_as_people_type_them(visit):
    meant = {
        "44,5": 44.5,
        "1.234,5": 1234.5,
        "1,234.5": 1234.5,
        "\u22121 234": -1234,
        "3.750": 3.75,
    }
    visitor = visit().open("diabetes")
    columns = ["age", "bmi", "bp", "s1", "s2"]

    visitor.enter(dict(zip(columns, meant, strict=True)))

    typed = figures(visitor.field("Attributions"))
    visitor.enter(dict(zip(columns, meant.values(), strict=True)))
    assert figures(visitor.field("Attributions")) == typed
    expect(visitor.page.get_by_text("add up exactly")).to_have_count(0)


def test_errors_and_warnings_are_told_in_words_and_pass(visit):
    visitor = visit().open("penguins")
    page = visitor.enter({"body_mass_g": "heavy"}).page
    expect(visitor.problem).to_have_text("Column 'body_mass_g': 'heavy' is not a number.")
    expect(visitor.answer).to_have_attribute("data-state", "failed")
    ambiguous = "may be 90500 or 90.5; type one of those"
    expect(visitor.enter({"body_mass_g": "90,500"}).problem).to_contain_text(ambiguous)
    page.reload()
    expect(visitor.problem).to_contain_text(ambiguous)

    expect(visitor.enter({"body_mass_g": 4_000_000}).problem).to_have_count(0)
    expect(visitor.answer.locator(".caution")).to_contain_text(["body_mass_g"])
    expect(visitor.enter({"body_mass_g": 4000}).answer.locator(".caution")).to_have_count(0)

    page.goto(f"{visitor.server.url}/#model=pengiuns")
    expect(visitor.problem).to_contain_text("did you mean 'penguins'?")


def test_a_text_is_answered_with_its_words_and_its_nearest_examples(visit, open_server):
    text = "\U0001f600 my <b>parcel</b> is late"
    visitor = visit().open("tickets").enter({"text": text})

    wanted = Pupil(open_server, "tickets").explain({"text": text})
    words = [each["text"] for each in sorted(wanted["words"], key=lambda each: each["start"])]
    card = visitor.field("The words that mattered")
    expect(visitor.prediction).to_have_text(wanted["prediction"])
    expect(card.locator(".text")).to_have_text(text)
    expect(card.locator(".text mark")).to_have_text(words)
    expect(visitor.field("Nearest examples").locator("li").first).to_contain_text("delivery")
    expect(visitor.enter({"text": ""}).answer).to_contain_text("No answer yet")


def test_a_model_of_photos_starts_from_its_first_lesson(visit, pupil):
    photos, visitor = pupil("photos"), visit().open("photos")
    expect(visitor.answer).to_contain_text("Teach it its first lesson")

    # The second is chosen while the first is still being opened.
    large, small = (png_of(Image.new("RGB", size, "red")) for size in [(900, 600), (30, 20)])
    visitor.drop_file("first.png", large, "second.png", small)
    expect(visitor.page.locator(".frame canvas")).to_have_attribute("width", "30")
    visitor.settle().correct("red", new=True)

    expect(visitor.prediction).to_have_text("red")
    expect(visitor.field("Lessons that voted").get_by_role("img")).to_be_visible()
    visitor.choose_file("blue.png", png_of(Image.new("RGB", (3000, 2000), "blue")))
    expect(visitor.button("Undo")).to_be_hidden()
    expect(visitor.settle().answer).not_to_contain_text("validation")  # this model had none
    visitor.drop_file("second.png", small)
    visitor.button("Undo").click()
    expect(visitor.answer).to_contain_text("Teach it its first lesson")
    assert photos.ids() == []


@pytest.mark.parametrize("model", ["marked-tree", "marked-forest"])
def test_users_text_stays_text(visit, model):
    visitor = visit().open(model).enter({"x": 0, "<i>y</i>": 0.5, "kind": "<u>u"})
    expect(visitor.prediction).to_have_text("<b>x</b>")
    visitor.go("About")
    expect(visitor.page.get_by_role("row", name="<i>y</i>")).to_be_visible()
    visitor.drop_file("<s>.csv", b"x,<i>y</i>,kind\n0,0.5,<u>u\n1,0.5,v\n")

    expect(visitor.field("Rows")).to_contain_text("<b>x</b>")
    expect(visitor.page.locator("s, u, i:not(:empty), b:text-is('x')")).to_have_count(0)
    assert visitor.download("Download predictions").splitlines()[2].split(",")[4] == "'=1+1"


def test_the_browser_would_refuse_markup(visit):
    attempt = (
        "() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name } }"
    )
    visitor = visit().open("private")
    expect(visitor.node).to_contain_text("This model keeps no training rows")
    assert visitor.page.evaluate(attempt) == "TypeError"
    assert "Trusted" in visitor.faults.pop()


def test_a_tree_of_ten_thousand_nodes_can_be_explored(visit, pupil):
    nodes = pupil("large").describe()["nodes"]
    visitor, asked = visit(), []
    visitor.page.on("request", lambda request: asked.append(request.url))
    visitor.open("large")

    assert nodes > 10_000
    expect(visitor.tree).to_have_accessible_name(f"Tree of {nodes:,} nodes")
    eventually(lambda: pixels_of(visitor.tree, "var(--path)") > 100)
    assert visitor.page.locator("*").count() < 1000
    visitor.enter({"x": 0.25})
    assert sum("/nodes" in url and "rows=" not in url for url in asked) == 2

    visitor.tree.click(position={"x": 110, "y": 240})
    expect(visitor.node).to_contain_text(re.compile("Not on this walk.*YoursExample"))
    with visitor.page.expect_request(re.compile(r"node=\d+&node=\d+&node=.*rows=true")):
        for _ in range(6):
            visitor.button("Zoom in").click()
    visitor.correct("ninth", new=True)
    expect(visitor.tree).to_have_accessible_name(f"Tree of {nodes + 1:,} nodes")


@pytest.mark.parametrize("name", ["boundary", "forest-text"])
def test_a_reader_is_answered_without_the_private_rows(visit, locked_server, name):
    visitor = visit(locked_server)
    visitor.page.goto(f"{locked_server.url}/#model=old-{name}")
    visitor.give_key("reader")
    if name == "forest-text":
        visitor.enter({"body": "late courier"})
    expect(visitor.settle().prediction).not_to_be_empty()
    expect(visitor.page.get_by_text("shown only to someone who may teach").first).to_be_visible()
