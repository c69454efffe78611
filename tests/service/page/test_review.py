"""The web page's review queue, under the slips that people and networks make."""

import re
import time

import pytest
from playwright.sync_api import expect

import examples
from server import eventually

TOP_UPS = ["top_up_limits", "pending_top_up", "top_up_by_transfer"]


class Reviewer:
    def __init__(self, visitor, model):
        self.visitor, self.model, self.page = visitor, model, visitor.page
        self.keys, self.card = visitor.page.keyboard, visitor.field("Review")
        self.item, self.offered = (self.page.locator(each) for each in (".item", ".choices .tag"))
        self.page.goto(f"{visitor.server.url}/#model={model.name}&view=review")
        expect(self.item).to_be_visible()

    def shown(self):
        return self.item.get_attribute("data-id")

    def expect_waiting(self, count):
        """And that every step has been saved."""
        expect(self.card).to_contain_text(f"Review{count} prediction" if count else "Nothing to")
        expect(self.card).not_to_contain_text("Saving")
        assert self.model.send("GET", "/review").json()["waiting"] == count
        expect(self.item).to_have_count(min(count, 1))

    def press(self, key, waiting):
        self.keys.press(key)
        self.expect_waiting(waiting)

    def labels(self):
        return [each["label"] for each in self.model.examples()]


@pytest.fixture
def review(visit, pupil):
    """`review(name, rows)` logs rows, and opens their queue. They are erased after the test."""
    logged = []

    def begin(name, rows, **device):
        model = pupil(name)
        if isinstance(rows, int):
            rows = examples.rows("penguins", rows)
        ids = model.send("POST", "/predict", json={"rows": rows}).json()["ids"]
        logged.extend((model, id) for id in ids)
        return Reviewer(visit(**device), model)

    yield begin
    for model, id in logged:
        model.server.client.delete(f"{model.path}/predictions/{id}")


def test_the_queue_is_labelled_dismissed_and_undone_by_keys(review):
    me = review("queued", 9)
    wanted = [me.offered.first.inner_text()]
    me.press("Enter", 8)
    second, shown = me.offered.nth(1).inner_text(), me.shown()
    me.press("2", 7)
    assert me.labels() == [*wanted, second]
    me.press("u", 8)
    assert me.shown() == shown
    me.press("d", 7)
    me.press("u", 8)

    me.keys.type("/strap")
    me.press("Enter", 7)
    wanted.append("Chinstrap")
    for left in range(6, 0, -1):
        wanted.append(me.offered.first.inner_text())
        me.press("Enter", left)
    me.press("d", 0)

    assert me.labels() == wanted
    right = sum(each["predicted"] == each["label"] for each in me.model.examples()) / len(wanted)
    progress = me.visitor.field("Accuracy as you label")
    expect(progress).to_contain_text(f"With your lessons{round(100 * right, 1):g}%")
    expect(progress.get_by_role("img")).to_be_visible()


def test_two_reviewers_are_given_different_rows(review, visit):
    first = review("queued", 10)
    second, labelled = Reviewer(visit(phone=True), first.model), []

    for left in (8, 6, 4):
        for each in (first, second):
            labelled.append(each.shown())
            each.keys.press("Enter")
        eventually(lambda left=left: first.model.send("GET", "/review").json()["waiting"] == left)

    assert len(set(labelled)) == 6


def test_a_digit_key_teaches_the_class_of_that_name(review):
    me = review("digits", examples.rows("digits", 1))
    expect(me.offered).to_have_count(5)
    names = me.offered.all_inner_texts()
    expect(me.page.locator(".choices kbd")).to_have_text(["Enter", *names[1:]])
    unlisted = min(set("0123456789") - set(names))

    me.keys.press(unlisted)

    expect(me.card).to_contain_text(f"Last: {unlisted}")
    assert list(map(str, me.labels())) == [unlisted]


def test_the_name_of_a_class_is_never_taken_for_shortcuts(review, pupil):
    rows, classes = examples.rows("penguins", 6), ["U", "D", "12"]
    pupil("queued").teach(*({"row": r, "label": c} for r, c in zip(rows[3:], classes, strict=True)))
    me = review("queued", rows[:3])

    for left, name in zip((2, 1, 0), classes, strict=True):
        me.keys.type(name)
        me.press("Enter", left)

    assert me.labels() == classes * 2


def test_an_item_that_another_labelled_during_a_long_absence_is_gone(review, visit):
    first = review("queued", 6)
    second = Reviewer(visit(first.visitor.server), first.model)
    shown = second.shown()
    second.keys.type("/gen")
    first.model.teach({"prediction": shown, "label": "Adelie"})

    second.page.clock.set_fixed_time(time.time() + 3600)
    second.visitor.poll()

    expect(second.item).not_to_have_attribute("data-id", shown)
    expect(second.visitor.field("Another label")).to_have_value("")


def test_typing_teaches_the_class_that_was_meant(review, pupil):
    rows = examples.rows("penguins", 10)
    classes = [*TOP_UPS, "request_refund", "cash_withdrawal"]
    pupil("queued").teach(*({"row": r, "label": c} for r, c in zip(rows[5:], classes, strict=True)))
    me = review("queued", rows[:5])
    visitor = me.visitor

    me.keys.type("/withdrawl\n")
    expect(visitor.dialog).to_contain_text("Did you mean “cash_withdrawal”?")
    me.press("Enter", 4)

    me.keys.type("/top up")
    expect(me.offered).to_have_text(TOP_UPS)
    me.keys.press("ArrowDown")
    me.keys.press("ArrowDown")
    me.press("Enter", 3)

    me.keys.type("refund\n")  # with no slash, though U undoes and D dismisses
    visitor.button("Make the class “refund”").click()
    me.expect_waiting(2)

    me.visitor.press_at_once("dup")
    me.keys.type("licate\n")
    expect(visitor.dialog).to_contain_text("Make the class “duplicate”?")
    visitor.button("Cancel").click()
    me.expect_waiting(2)
    assert me.labels() == [*classes, "cash_withdrawal", TOP_UPS[2], "refund"]


def test_undo_means_the_latest_step_whatever_became_of_its_request(review):
    me = review("queued", 5)
    me.press("Enter", 4)
    kept, shown = me.model.ids(), me.shown()

    me.visitor.disturb("/examples", "held")
    me.keys.press("2")
    me.keys.press("u")
    expect(me.card).to_contain_text("Saving 2 steps")
    me.visitor.reconnect()
    me.expect_waiting(4)
    assert (me.model.ids(), me.shown()) == (kept, shown)

    me.visitor.disturb("/examples", "unanswered")
    me.keys.press("2")
    expect(me.visitor.problem).to_contain_text("will be sent again")
    assert len(me.model.ids()) == 2
    me.keys.press("u")
    expect(me.item).to_have_attribute("data-id", shown)
    me.visitor.reconnect()
    me.visitor.poll()
    me.expect_waiting(4)
    assert me.model.ids() == kept

    me.page.reload()
    expect(me.item).to_be_visible()
    assert "bill_length" not in me.page.evaluate("JSON.stringify(sessionStorage)")
    me.press("u", 5)
    expect(me.item).to_contain_text("bill_length_mm")
    assert me.model.ids() == []


def test_two_taps_on_undo_are_two_undos(review):
    me = review("queued", 4, phone=True)
    first = me.shown()
    me.press("Enter", 3)
    me.press("Enter", 2)
    box = me.visitor.button("Undo").bounding_box()

    for _ in range(2):
        me.page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    me.expect_waiting(4)
    assert (me.shown(), me.visitor.button("Undo").bounding_box()) == (first, box)


def test_a_typed_number_is_taught_as_it_was_meant(review):
    me = review("sums", [[0.25, each / 4] for each in range(4)])

    me.keys.type("123000")
    me.item.click()
    me.press("Enter", 3)
    me.keys.type("187,500")
    me.press("Enter", 2)
    me.keys.type("187.500\n")
    expect(me.visitor.dialog.get_by_role("button")).to_have_text(["187.5", "187500", "Cancel"])
    me.visitor.button("187500").click()
    me.expect_waiting(1)
    me.visitor.press_at_once("due")
    me.keys.press("Enter")
    expect(me.visitor.problem).to_have_text("'due' is not a number.")
    me.keys.press("Escape")
    me.keys.type("0,75")
    me.press("Enter", 0)

    assert me.labels() == [123000, 187500, 187500, 0.75]


def test_the_item_and_the_typing_outlive_a_promotion_and_a_retired_class(review, open_server):
    examples.publish(open_server.models, "promoted", 1, "penguins")
    eventually(lambda: open_server.client.get("/v1/models/promoted").status_code == 200)
    me = review("promoted", 6)
    shown = me.shown()
    me.keys.type("/t")
    expect(me.offered).to_have_text(["Gentoo", "Chinstrap"])

    examples.publish(open_server.models, "promoted", 2, "penguins")
    me.model.wait_for(2)
    me.model.change_classes(retire=["Gentoo"])
    me.visitor.poll()

    expect(me.page).to_have_url(re.compile("version=2"))
    expect(me.offered).to_have_text(["Chinstrap"])
    expect(me.visitor.field("Another label")).to_have_value("t")
    expect(me.visitor.field("Another label")).to_be_focused()
    me.keys.press("Escape")
    expect(me.offered).to_have_count(2)
    expect(me.card).not_to_contain_text("Gentoo")
    assert me.shown() == shown
