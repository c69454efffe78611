"""The web page's review queue and health, on a server that logs predictions."""

import re

import pytest
from playwright.sync_api import expect

import examples
from pupils import Pupil
from server import eventually


def waiting(model):
    return model.send("GET", "/review").json()["waiting"]


def log(model, rows):
    before = waiting(model)
    model.predict(*rows)
    eventually(lambda: waiting(model) == before + len(rows))


def test_the_queue_is_labelled_dismissed_and_undone_by_keys(visit, pupil):
    model = pupil("queued")
    log(model, examples.rows("penguins", 12))
    visitor = visit().open("queued").enter({"year": 2009})
    visitor.go("Review")
    page, item, card = visitor.page, visitor.page.locator(".item"), visitor.field("Review")
    offered = page.locator(".choices .tag")

    def press(key, left):
        page.keyboard.press(key)
        expect(card).to_contain_text(f"Review{left} prediction")
        expect(item).to_be_visible()

    expect(card).to_contain_text("12 predictions waiting")  # what was only tried is not logged
    wanted = [offered.first.inner_text()]
    press("Enter", 11)
    second, shown = offered.nth(1).inner_text(), item.inner_text()
    press("2", 10)
    assert [each["label"] for each in model.examples()] == [*wanted, second]
    press("u", 11)
    expect(item).to_have_text(shown, use_inner_text=True)
    press("d", 10)
    press("u", 11)
    assert waiting(model) == 11

    page.keyboard.type("/strap")
    press("Enter", 10)
    page.keyboard.type("/Emperor")
    press("Enter", 9)
    wanted += ["Chinstrap", "Emperor"]
    for left in range(8, 0, -1):
        wanted.append(offered.first.inner_text())
        press("Enter", left)
    page.keyboard.press("d")

    expect(card).to_contain_text("Nothing to review")
    taught = model.examples()
    assert [each["label"] for each in taught] == wanted
    right = sum(each["predicted"] == each["label"] for each in taught) / len(taught)
    progress = visitor.field("Accuracy as you label")
    expect(progress).to_contain_text(f"With your lessons{round(100 * right, 1):g}%")
    expect(progress).to_contain_text(re.compile(r"Wrong answers put right\d"))
    expect(progress.get_by_role("img")).to_be_visible()
    visitor.go("Health")
    live = model.send("GET", "/accuracy").json()["accuracy"]
    expect(visitor.field("Live accuracy")).to_contain_text(f"{round(100 * live, 1):g}%")


def test_a_digit_key_teaches_the_class_of_that_name(visit, pupil):
    digits = pupil("digits")
    log(digits, examples.rows("digits", 1))
    visitor = visit().open("digits")
    visitor.go("Review")
    offered = visitor.page.locator(".choices .tag")
    expect(offered).to_have_count(5)
    names = offered.all_inner_texts()
    expect(visitor.page.locator(".choices kbd")).to_have_text(["Enter", *names[1:]])
    unlisted = min(set("0123456789") - set(names))

    visitor.page.keyboard.press(unlisted)

    expect(visitor.field("Review")).to_contain_text(f"Last: {unlisted}")
    assert [str(each["label"]) for each in digits.examples()] == [unlisted]


def test_a_regression_is_reviewed_by_typing_its_value(visit, pupil):
    sums = pupil("sums")
    log(sums, [[0.25, 0.5]])
    visitor = visit().open("sums")
    visitor.go("Review")
    expect(visitor.page.locator(".item")).to_be_visible()

    visitor.page.keyboard.type("0,75\n")

    expect(visitor.field("Review")).to_contain_text("Nothing to review")
    assert [each["label"] for each in sums.examples()] == [pytest.approx(0.75)]


def test_health_names_the_drifted_column_and_the_staged_version(visit, open_server):
    model = Pupil(open_server, "staged")
    model.predict(*(row | {"body_mass_g": 6000} for row in examples.rows("penguins", 344)))
    eventually(lambda: model.send("GET", "/drift").json()["rows"] == 344)
    visitor = visit().open("staged")
    visitor.go("Health")

    drifted = visitor.page.get_by_role("list", name="Drift").locator("li", has_text="drifted")
    expect(drifted.filter(has_text="body_mass_g")).to_be_visible()
    expect(drifted.filter(has_text="island")).to_have_count(0)
    lines = visitor.field("Versions").locator("li")
    expect(lines).to_contain_text(["Version 2staged", "Version 1serving"])
    visitor.button("Open version 2").click()
    expect(visitor.page.get_by_text("Version 2 is staged.")).to_be_visible()
