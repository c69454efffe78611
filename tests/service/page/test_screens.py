"""Every screen of the web page, on a phone and under axe-core."""

import pytest
from playwright.sync_api import expect

import examples
from server import eventually
from visitors import PHONE

# The tabs that show rows, and so differ with the kind of input.
BY_KIND = ["Try it", "Review", "Taught examples"]
SIDEWAYS = """() => [...document.querySelectorAll("nav a, main button")]
    .filter((each) => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
    .map((each) => each.textContent)"""


@pytest.mark.parametrize(
    ("name", "phone", "scheme", "titles"),
    [
        ("penguins", True, "dark", [*BY_KIND, "Score a file", "Health", "About"]),
        ("digits", False, "light", [*BY_KIND, "About"]),
        ("tickets", True, "light", BY_KIND),
    ],
    ids=["table", "pictures", "text"],
)
def test_every_screen_fits_and_passes_axe(visit, pupil, penguins_csv, name, phone, scheme, titles):
    model = pupil(name)
    rows = (
        [{"text": "where is my card"}, {"text": "a refund"}]
        if name == "tickets"
        else examples.rows(name, 2)
    )
    model.teach({"row": rows[0], "label": model.describe()["classes"][1], "source": "a test"})
    model.predict(rows[1])
    eventually(lambda: model.send("GET", "/review").json()["waiting"])
    visitor = visit(phone=phone)
    page = visitor.page
    page.emulate_media(reduced_motion="reduce", color_scheme=scheme)
    visitor.open(name)
    if name == "penguins":
        visitor.drop_file("birds.csv", b"\n".join(penguins_csv.read_bytes().split(b"\n")[:5]))

    def check():
        expect(page.locator("[aria-busy=true]:visible")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
        assert page.evaluate(SIDEWAYS) == []
        visitor.expect_accessible()

    for title in titles:
        visitor.go(title)
        expect(page.locator(".tabs [aria-current]")).to_have_text(title)
        if title == "Review":
            expect(page.locator(".item")).to_be_visible()
        check()
    if name == "penguins":
        visitor.go("Taught examples")
        visitor.button("Delete").click()
        check()


def test_a_phone_shows_the_answer_and_errors_while_typing(visit):
    visitor = visit(phone=True).open("penguins")
    visitor.page.set_viewport_size({"width": 390, "height": 340})  # what the keyboard leaves
    brief, year = visitor.page.locator(".brief"), visitor.field("year")
    expect(year).to_have_attribute("inputmode", "decimal")

    year.tap()
    expect(visitor.enter({"year": 2009}).page.locator(".brief b")).to_have_text(
        visitor.prediction.inner_text()
    )
    expect(brief).to_be_in_viewport(ratio=1)
    visitor.enter({"year": "soon"})
    expect(brief).to_contain_text("is not a number")
    expect(brief).to_be_in_viewport(ratio=1)
    expect(year).to_be_in_viewport()
    visitor.page.set_viewport_size(PHONE["viewport"])
