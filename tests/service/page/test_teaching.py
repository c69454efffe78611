"""Teaching on the web page, and looking after what was taught."""

import base64
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

import examples
from server import eventually
from visitors import pixels_of, png_of


def listed(visitor):
    return visitor.page.get_by_role("table", name="Taught examples").locator("tbody tr")


def test_a_forest_is_taught_once_however_often_teach_is_clicked(visit, pupil):
    penguins, visitor = pupil("penguins"), visit().open("penguins")
    said = visitor.prediction.inner_text()
    visitor.choose_label("Emperor", new=True)

    visitor.button("Teach").dblclick()
    expect(visitor.prediction).to_have_text("Emperor")
    visitor.button("Teach").click()

    expect(visitor.field("Lessons that voted")).to_contain_text("Emperor")
    expect(visitor.field("Attributions")).to_contain_text("Lessons")
    assert len(penguins.ids()) == 1
    visitor.page.reload()
    visitor.button("Undo").click()
    expect(visitor.prediction).to_have_text(said)
    assert penguins.ids() == []


def test_undo_stands_only_beside_its_own_row_while_its_lesson_lives(visit, pupil):
    moons, visitor = pupil("moons"), visit().open("moons").enter({"x": 0.5, "y": 0.25})
    outcome = visitor.page.locator(".correction .outcome")
    visitor.correct("star", new=True)
    expect(outcome).to_contain_text("Learned as star")

    expect(visitor.enter({"x": 2}).button("Undo")).to_be_hidden()
    visitor.enter({"x": 0.5}).correct("upper")
    expect(outcome).to_contain_text("Learned as upper")
    visitor.button("Undo").click()
    expect(outcome).to_contain_text("Still learned as star")

    moons.delete(*moons.ids())
    visitor.poll()
    expect(visitor.button("Undo")).to_be_hidden()


def test_a_lesson_whose_reply_is_lost_is_tried_again_for_its_own_row_only(visit, pupil):
    moons, visitor = pupil("moons"), visit().open("moons")

    visitor.disturb("/examples", "unanswered")
    visitor.correct("star", new=True)
    expect(visitor.problem).to_contain_text("may not have been done")
    visitor.reconnect()
    visitor.button("Try again").click()
    expect(visitor.button("Undo")).to_be_visible()
    assert len(moons.ids()) == 1

    visitor.disturb("/examples", "lost")
    visitor.correct("upper")
    expect(visitor.button("Try again")).to_be_visible()
    expect(visitor.button("Undo")).to_be_hidden()
    expect(visitor.enter({"x": 2}).button("Try again")).to_be_hidden()


def test_a_near_lesson_is_named_and_the_walk_is_not_said_to_answer(visit, pupil):
    moons, visitor = pupil("moons"), visit().open("moons")
    walk = visitor.field("The walk through the tree")
    expect(walk).to_contain_text("the last node answers")
    visitor.correct("star", new=True)
    expect(visitor.prediction).to_have_text("star")

    row = {"x": visitor.field("x").input_value(), "y": 0.29}
    visitor.enter(row)

    assert moons.explain(row)["lessons"]
    expect(visitor.field("Lessons that voted")).to_contain_text("star")
    expect(walk).not_to_contain_text(re.compile("last node answers|other class|moved"))


def test_a_new_label_that_is_close_to_a_class_asks_first(visit, pupil):
    moons, visitor = pupil("moons"), visit().open("moons")

    visitor.correct("Uppre", new=True)
    expect(visitor.dialog).to_contain_text("Did you mean “upper”?")
    visitor.button("Cancel").click()
    visitor.button("Teach").click()
    visitor.button("Use “upper”").click()

    expect(visitor.button("Undo")).to_be_visible()
    assert [each["label"] for each in moons.examples()] == ["upper"]


def test_the_chosen_node_stays_while_someone_else_teaches(visit, pupil):
    moons, visitor = pupil("moons"), visit().open("moons").enter({"x": 1, "y": -0.5})
    visitor.tree.press(
        "ArrowUp" if visitor.field("Walk").locator("li").count() > 1 else "ArrowDown"
    )
    expect(visitor.node).not_to_contain_text("Where the walk ended")
    chosen = visitor.node.locator("code").inner_text()

    moons.teach({"row": [-1, 1], "label": "upper"})
    visitor.poll()

    expect(visitor.tree).to_have_accessible_name(f"Tree of {moons.describe()['nodes']} nodes")
    expect(visitor.node.locator("code")).to_have_text(chosen)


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

    expect(visitor.button("Undo")).to_be_visible()
    tab_to(visitor.settle().tree)
    keyboard.press("ArrowUp")
    expect(visitor.node).to_contain_text("Where the walk ended")
    keyboard.press("ArrowDown")
    expect(visitor.node).to_contain_text("42taught")
    keyboard.press("Shift+Tab")
    expect(visitor.field("Tree")).to_be_focused()
    keyboard.press("Shift+Tab")
    keyboard.press("Enter")
    expect(visitor.prediction).not_to_have_text("42")
    assert sums.ids() == []


def test_answers_keep_coming_while_others_teach_without_pause(visit, pupil):
    moons, visitor = pupil("moons"), visit()

    def teach_first(route):
        moons.teach({"row": [0, 1], "label": "upper"})
        route.continue_()

    visitor.page.route("**/explain*", teach_first)
    visitor.open("moons").enter({"x": 1, "y": -0.5})
    expect(visitor.prediction).to_have_text("lower")
    visitor.page.unroute_all(behavior="wait")


def test_examples_are_paged_searched_exported_and_deleted(visit, pupil):
    moons, labels = pupil("moons"), ["third"] + ["upper"] * 25
    moons.teach(*({"id": f"a/b?{n}", "row": [n, 9], "label": labels[n]} for n in range(26)))
    visitor = visit().open("moons")
    visitor.go("Taught examples")
    rows = listed(visitor)

    expect(rows).to_have_count(25)
    expect(visitor.field("Source").locator("option")).to_have_text(["any"])
    visitor.field("Search").fill("THIR")
    expect(rows).to_have_count(1)
    assert visitor.download("Export").count("a/b?") == 1
    visitor.button("Clear filters").click()
    expect(rows).to_have_count(25)
    visitor.button("Last").click()
    expect(rows).to_contain_text(["third"])
    visitor.button("Delete").dblclick()
    expect(visitor.dialog).to_contain_text("third")
    expect(visitor.page.locator(".waiting:not([hidden])")).to_have_css("display", "none")
    assert len(moons.ids()) == 26
    visitor.button("Erase for good").click()

    expect(rows).to_have_count(25)
    assert moons.ids() == [f"a/b?{n}" for n in range(1, 26)]


def test_a_filter_deletes_what_its_preview_showed_and_no_more(visit, pupil):
    moons, visitor = pupil("moons"), visit().open("moons")
    sources = ["careful", "careless", "careless"]
    moons.teach(*({"row": [n, 9], "label": "upper", "source": sources[n]} for n in range(3)))
    visitor.go("Taught examples")
    expect(listed(visitor)).to_have_count(3)
    visitor.field("To").fill("2001-01-01")
    expect(visitor.field("Taught examples").first).to_contain_text("No example matches")
    visitor.field("To").fill(visitor.page.evaluate("new Date().toLocaleDateString('sv')"))
    visitor.field("Source").select_option("careless")
    expect(listed(visitor)).to_have_count(2)

    visitor.button("Delete these…").click()
    expect(visitor.dialog).to_contain_text("Delete 2 examples?")
    moons.teach({"row": [5, 9], "label": "upper", "source": "careless"})
    visitor.button("Erase 2 examples").click()
    expect(visitor.problem).to_be_visible()
    assert len(moons.ids()) == 4

    visitor.button("Delete these…").click()
    visitor.button("Erase 3 examples").click()
    expect(visitor.page.get_by_text("Deleted 3 examples.")).to_be_visible()
    assert [each["source"] for each in moons.examples()] == ["careful"]


def test_only_the_doubtful_examples_are_listed(visit, pupil):
    moons, visitor = pupil("moons"), visit().open("moons")
    right = [{"row": [n / 100, 1], "label": "upper"} for n in range(20)]
    moons.teach(*right, {"row": [0.105, 1], "label": "lower"})
    visitor.go("Taught examples")

    visitor.field("Only doubtful").check()

    expect(listed(visitor)).to_contain_text(["lowerdoubtful"])
    expect(listed(visitor)).to_have_count(1)


def test_classes_are_renamed_merged_retired_and_restored(visit, pupil):
    model, visitor = pupil("relabelled"), visit().open("relabelled")
    visitor.go("Taught examples")

    def classes_become(*names):
        eventually(lambda: visitor.page.title() and set(model.describe()["classes"]) == set(names))

    def rename(old, new):
        visitor.button(f"Rename {old}").click()
        visitor.field("Name").fill(new)
        visitor.field("Name").press("Enter")

    rename("Gentoo", "Papua")
    classes_become("Adelie", "Chinstrap", "Papua")
    rename("Chinstrap", "adelie")
    visitor.button("Use “Adelie”").click()
    visitor.button("Merge").click()
    classes_become("Adelie", "Papua")
    visitor.button("Restore Chinstrap").click()
    visitor.button("Keep two classes").click()
    classes_become("Adelie", "Chinstrap", "Papua")
    rename("Chinstrap", "Gentoo")
    expect(visitor.dialog).to_contain_text("“Gentoo” is a former name")
    visitor.button("Cancel").click()
    model.teach({"row": examples.rows("penguins", 1)[0], "label": "Papua"})
    visitor.button("Restore Gentoo").click()
    visitor.button("Call them all “Gentoo”").click()
    classes_become("Adelie", "Chinstrap", "Gentoo")
    visitor.button("Retire Adelie").click()
    visitor.button("Retire").click()
    classes_become("Chinstrap", "Gentoo")

    expect(visitor.button("Restore Adelie")).to_be_visible()
    expect(visitor.page.locator("main :focus")).to_have_count(1)
    visitor.go("Try it")
    expect(visitor.field("Probabilities").locator("li")).to_have_count(2)


def test_a_long_list_of_long_names_is_managed_on_a_phone(visit, pupil):
    moons, names = pupil("moons"), [f"balance_not_updated_after_a_transfer_{n}" for n in range(20)]
    moons.teach(*({"row": [n, 9], "label": name} for n, name in enumerate(names)))
    moons.change_classes(retire=names[:4])
    visitor = visit(phone=True).open("moons")
    visitor.go("Taught examples")
    expect(listed(visitor)).to_have_count(20)
    cut = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).length"

    assert visitor.page.locator("html, .scroll:visible, .clip:visible, td").evaluate_all(cut) == 0
    assert visitor.download("Export").count("balance_not") == 20
    visitor.button("Rename upper").click()
    visitor.field("Name").fill(names[0])
    visitor.field("Name").press("Enter")
    expect(visitor.problem.filter(has_text="is retired")).to_be_in_viewport()
    moons.change_classes(restore=names[:4])


def test_a_deleted_examples_prediction_is_erased_or_goes_back_to_the_queue(visit, pupil):
    moons = pupil("moons")
    ids = moons.send("POST", "/predict", json={"rows": [[7, 7], [8, 8]]}).json()["ids"]
    moons.teach(*({"prediction": id, "label": "upper"} for id in ids))
    visitor = visit().open("moons")
    visitor.go("Taught examples")

    for left, requeues in [(1, False), (0, True)]:
        visitor.button("Delete").first.click()
        expect(visitor.dialog).to_contain_text("logged prediction that an example came from is")
        visitor.dialog.get_by_role("checkbox").set_checked(requeues)
        visitor.button("Erase for good").click()
        expect(listed(visitor)).to_have_count(left)
        expect(visitor.page.locator("main :focus")).to_have_count(1)

    assert not moons.send("GET", f"/predictions/{ids[0]}").json()["labelled"]
    moons.send("GET", f"/predictions/{ids[1]}", 404)


def test_a_picture_that_someone_else_taught_as_a_file_is_shown(visit, pupil):
    visitor = visit().open("digits")
    file = png_of(Image.new("L", (20, 20), 255))
    pupil("digits").teach({"row": base64.b64encode(file).decode(), "label": "white"})

    visitor.go("Taught examples")
    picture = visitor.page.get_by_role("table", name="Taught examples").get_by_role("img")
    eventually(lambda: pixels_of(picture, "white") == 64)
    visitor.button("Try").click()
    expect(visitor.prediction).to_have_text("white")
    expect(visitor.field("Walk").locator("li").last).to_contain_text("white")
