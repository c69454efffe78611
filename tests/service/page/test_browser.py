"""The web page's flows, in Chromium against a real server."""

import base64
import csv
import io
import re
import shutil

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

import examples
from pupils import Pupil
from server import eventually

GENTOO = {
    "island": "Biscoe",
    "bill_length_mm": 49.1,
    "bill_depth_mm": 14.2,
    "flipper_length_mm": 221,
    "body_mass_g": 5400,
    "sex": "male",
    "year": 2008,
}
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}


def figures(locator):
    texts = locator.locator(".figure").all_inner_texts()
    return [float(each.replace("\u2212", "-").replace(",", "")) for each in texts]


def pixels_of(canvas, colour):
    """How many of a canvas's pixels have the colour of a CSS variable."""
    style = "(canvas, name) => getComputedStyle(canvas).getPropertyValue(name)"
    wanted = tuple(bytes.fromhex(canvas.evaluate(style, colour)[1:]))
    picture = Image.open(io.BytesIO(canvas.screenshot())).convert("RGB")
    return sum(count for count, each in picture.getcolors(1 << 24) if each == wanted)


def test_a_forest_shows_what_the_service_explains(visit, open_server):
    visitor = visit().open("diabetes")
    visitor.go("penguins")
    page = visitor.enter(GENTOO).page

    wanted = Pupil(open_server, "penguins").explain(GENTOO)
    expect(visitor.prediction).to_have_text("Gentoo")
    expect(visitor.field("Probabilities").locator("li").first).to_contain_text("Gentoo")
    parts = sorted(wanted["attributions"].values(), key=abs, reverse=True)
    amounts = [wanted["baseline"], *parts, wanted["output"]]
    assert figures(visitor.field("Attributions")) == pytest.approx(amounts, abs=0.06)
    path = wanted["paths"][1]
    visitor.button(f"Tree {path['tree']}").click()
    turns = [step["direction"].title() for step in path["steps"]]
    expect(page.locator(".route .turn")).to_contain_text([*turns, "Leaf"])

    visitor.field("Explain").select_option("Adelie")
    expect(visitor.field("Why")).to_contain_text("The score for Adelie")
    assert figures(visitor.field("Attributions"))[-1] < 0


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
    expect(visitor.page.locator(".about .bars li")).to_contain_text(list(importance))
    expect(visitor.page.get_by_role("row", name="island")).to_contain_text("Torgersen")
    expect(visitor.field("Scores")).to_contain_text("Log loss")
    expect(visitor.field("State")).to_contain_text("Version2")
    visitor.field("Version").select_option("version 1")
    expect(visitor.field("State")).to_contain_text("Version1")


def test_a_dropped_file_is_scored_paged_saved_and_explained(visit, open_server, cli, penguins_csv):
    visitor = visit().open("penguins")
    visitor.drop_file("birds.csv", penguins_csv.read_bytes().replace(b",", b";"))

    expect(visitor.field("birds.csv")).to_contain_text("344 rows")
    saved = list(csv.reader(io.StringIO(visitor.download("Download predictions"))))
    ran = cli("predict", open_server.models / "penguins", penguins_csv, "--probabilities")
    printed = list(csv.reader(io.StringIO(ran.out)))
    assert saved[0] == printed[0] and [line[0] for line in saved] == [line[0] for line in printed]

    visitor.button("Next").click()
    visitor.button("Explain row 26").click()
    row = list(csv.DictReader(io.StringIO(penguins_csv.read_text())))[25]
    expect(visitor.field("bill_length_mm")).to_be_visible()
    assert float(visitor.field("bill_length_mm").input_value()) == float(row["bill_length_mm"])
    expect(visitor.settle().prediction).to_have_text(saved[26][0])


def test_errors_are_told_in_words_and_pass(visit):
    visitor = visit().open("penguins")
    page = visitor.enter({"body_mass_g": "heavy"}).page
    expect(visitor.problem).to_have_text("Column 'body_mass_g': 'heavy' is not a number.")
    expect(visitor.enter({"body_mass_g": 4000}).problem).to_have_count(0)

    page.context.set_offline(True)
    expect(visitor.enter({"year": 2009}).problem).to_contain_text("The server cannot be reached")
    page.context.set_offline(False)
    visitor.button("Try again").click()
    expect(visitor.problem).to_have_count(0)
    expect(visitor.field("Attributions")).to_contain_text("year2009")

    visitor.go("Score a file")
    visitor.choose_file("other.csv", b"island,colour\nDream,red\n")
    expect(visitor.problem).to_contain_text(re.compile("Cannot score other.csv.*bill_length_mm"))
    page.goto(f"{visitor.server.url}/#model=pengiuns")
    expect(visitor.problem).to_contain_text("did you mean 'penguins'?")


def test_a_drawing_is_taught_appears_and_is_undone(visit, pupil):
    digits = pupil("digits")
    before = digits.describe()
    visitor = visit().open("digits")
    visitor.button("Clear").click()
    said = visitor.draw((0.2, 0.44), (0.8, 0.44)).prediction.inner_text()

    visitor.correct("dash", new=True)

    expect(visitor.prediction).to_have_text("dash")
    expect(visitor.tree).to_have_accessible_name(f"Tree of {before['nodes'] + 1} nodes")
    expect(visitor.node).to_contain_text("dashtaught")
    eventually(lambda: pixels_of(visitor.tree, "--path") > 100)
    (taught,) = digits.examples()
    assert taught["row"][3 * 8 + 4] == before["image"]["high"] and not any(taught["row"][:16])

    visitor.button("Undo").click()

    expect(visitor.prediction).to_have_text(said)
    expect(visitor.tree).to_have_accessible_name(f"Tree of {before['nodes']} nodes")
    assert digits.describe()["digest"] == before["digest"]


def test_an_uploaded_picture_is_sent_as_its_pixels(visit):
    picture, file = Image.new("RGB", (40, 60), "black"), io.BytesIO()
    ImageDraw.Draw(picture).rectangle((0, 0, 39, 29), "red")
    picture.save(file, "PNG")
    visitor = visit().open("picture-forest")

    with visitor.page.expect_request("**/explain") as sent:
        visitor.choose_file("flag.png", file.getvalue())

    (row,) = sent.value.post_data_json["rows"]
    assert len(row) == 6 * 4 * 3 and row[:3] == [255, 0, 0] and row[-3:] == [0, 0, 0]
    expect(visitor.settle().field("What each pixel adds")).to_be_visible()
    visitor.drop_file("notes.txt", b"no picture")
    expect(visitor.problem).to_contain_text("Cannot read notes.txt as a picture")


def test_taught_examples_are_browsed_exported_and_deleted(visit, pupil):
    moons = pupil("moons")
    labels = ["upper"] * 25 + ["third"]
    moons.teach(*({"id": f"a/b?{n}", "row": [n, 9], "label": labels[n]} for n in range(26)))
    visitor = visit().open("moons")
    rows = visitor.page.get_by_role("table", name="Taught examples").locator("tbody tr")

    visitor.go("Taught examples")
    expect(rows).to_have_count(25)
    assert visitor.download("Export").count("a/b?") == 26
    visitor.field("Only this label").fill("third")
    visitor.field("Only this label").press("Enter")
    expect(rows).to_have_count(1)
    visitor.field("Only this label").clear()
    visitor.button("Next").click()
    expect(rows).to_contain_text(["third"])
    visitor.button("Delete").click()
    assert len(moons.ids()) == 26
    visitor.button("Erase for good").click()

    expect(rows).to_have_count(25)
    assert moons.ids() == [f"a/b?{n}" for n in range(25)]


def test_a_picture_that_someone_else_taught_as_a_file_is_shown(visit, pupil):
    visitor = visit().open("digits")
    file = io.BytesIO()
    Image.new("L", (20, 20), 255).save(file, "PNG")
    pupil("digits").teach({"row": base64.b64encode(file.getvalue()).decode(), "label": "white"})

    visitor.go("Taught examples")
    picture = visitor.page.get_by_role("table", name="Taught examples").get_by_role("img")
    eventually(lambda: pixels_of(picture, "--card") > 1000)
    visitor.button("Try").click()
    expect(visitor.prediction).to_have_text("white")
    expect(visitor.field("Walk").locator("li").last).to_contain_text("white")


def test_a_regression_forest_is_taught_by_keyboard_alone(visit, pupil):
    sums = pupil("sums")
    visitor = visit().open("sums")
    keyboard = visitor.page.keyboard

    def tab_to(locator):
        for _ in range(40):
            keyboard.press("Tab")
            if locator.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {locator}")

    tab_to(visitor.field("x"))
    keyboard.type("0.5")
    keyboard.press("Shift+ArrowUp")
    tab_to(visitor.field("That\u2019s wrong, it is"))
    keyboard.type("42\n")
    expect(visitor.prediction).to_have_text("42")
    assert 0.5 < sums.examples()[0]["row"]["x"] <= 0.6

    tab_to(visitor.settle().tree)
    keyboard.press("ArrowUp")
    expect(visitor.node).to_contain_text("On the way")
    keyboard.press("ArrowDown")
    expect(visitor.node).to_contain_text("42taught")
    keyboard.press("Shift+Tab")
    expect(visitor.field("Tree")).to_be_focused()
    keyboard.press("Shift+Tab")
    keyboard.press("Enter")
    expect(visitor.prediction).not_to_have_text("42")
    assert sums.ids() == []


def test_a_key_is_asked_for_and_a_stronger_one_to_teach(visit, locked_server):
    visitor = visit(locked_server)
    visitor.page.goto(locked_server.url)
    visitor.button("Cancel").click()
    visitor.button("Enter a key").click()
    visitor.give_key("guess")
    expect(visitor.problem.filter(has_text="That key is not one of")).to_be_visible()
    visitor.give_key("reader")

    visitor.settle().correct("third", new=True)
    expect(visitor.problem).to_contain_text("SOFTWOOD_TEACH_KEY")
    visitor.button("Enter a key").click()
    visitor.give_key("teächer")
    expect(visitor.node).to_contain_text(re.compile("thirdtaught.*YoursExample"))

    visitor.button("Change key").click()
    visitor.give_key("reader")
    expect(visitor.node).to_contain_text("shown only to someone who may teach")
    visitor.page.reload()
    expect(visitor.prediction).to_have_text("third")


@pytest.mark.parametrize("model", ["marked-tree", "marked-forest"])
def test_users_text_stays_text(visit, model):
    visitor = visit().open(model).enter({"x": 0, "<i>y</i>": 0.5, "kind": "<u>u"})
    expect(visitor.prediction).to_have_text("<b>x</b>")
    visitor.go("About")
    expect(visitor.page.get_by_role("row", name="<i>y</i>")).to_be_visible()
    visitor.drop_file("<s>.csv", b"x,<i>y</i>,kind\n0,0.5,<u>u\n1,0.5,v\n")

    expect(visitor.field("Rows")).to_contain_text("<b>x</b>")
    expect(visitor.page.locator("s, u, i:not(:empty), b:text-is('x')")).to_have_count(0)
    assert visitor.download("Download predictions").splitlines()[2].startswith("'=1+1,")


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
    eventually(lambda: pixels_of(visitor.tree, "--path") > 100)
    assert visitor.page.locator("*").count() < 1000
    visitor.enter({"x": 0.25})
    assert sum("/nodes" in url and "rows=" not in url for url in asked) == 2

    visitor.tree.click(position={"x": 200, "y": 260})
    expect(visitor.node).to_contain_text(re.compile("Not on this walk.*YoursExample"))
    with visitor.page.expect_request(re.compile(r"node=\d+&node=\d+&node=.*rows=true")):
        for _ in range(7):
            visitor.button("Zoom in").click()
    visitor.correct("ninth", new=True)
    expect(visitor.tree).to_have_accessible_name(f"Tree of {nodes + 1:,} nodes")


@pytest.mark.parametrize("model", ["penguins", "digits"])
def test_every_view_fits_a_phone(visit, model):
    page = visit(**PHONE).open(model).page
    for tab in page.get_by_role("navigation", name="Views").get_by_role("link").all():
        tab.tap()
        expect(tab).to_have_attribute("aria-current", "page")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for picture in page.locator(".picture:visible").all():
            box = picture.bounding_box()
            assert box["width"] == pytest.approx(box["height"], abs=1)


def test_the_page_follows_new_models_and_versions(visit, open_server):
    visitor = visit()
    visitor.page.clock.install()
    folder = open_server.models / "fresh"

    def publish(version, like):
        examples.publish(open_server.models, "fresh", version, like)
        Pupil(open_server, "fresh").wait_for(version)

    def after_polling(locator):
        return eventually(lambda: visitor.page.clock.fast_forward(5000) or locator.is_visible())

    visitor.open("penguins")
    publish(1, "penguins")
    after_polling(visitor.page.get_by_role("link", name="fresh"))
    visitor.open("fresh")
    publish(2, "diabetes")
    after_polling(visitor.field("bmi"))
    shutil.rmtree(folder)


def test_answers_keep_coming_while_others_teach_without_pause(visit, pupil):
    moons, visitor = pupil("moons"), visit()

    def teach_first(route):
        moons.teach({"row": [0, 1], "label": "upper"})
        route.continue_()

    visitor.page.route("**/explain*", teach_first)
    visitor.open("moons").enter({"x": 1, "y": -0.5})
    expect(visitor.prediction).to_have_text("lower")
    visitor.page.unroute_all(behavior="wait")
