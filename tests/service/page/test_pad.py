"""The web page's drawing pad."""

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from handwriting import strokes
from server import eventually
from visitors import pixels_of, png_of


def test_small_digits_in_a_corner_are_read(visit):
    visitor, read = visit().open("digits"), []
    for digit in (0, 1, 4, 7, 9):
        visitor.button("Clear").click()
        read.append(visitor.draw(*strokes(digit, 0.35, 0.6, 0.05)).prediction.inner_text())
    assert read == ["0", "1", "4", "7", "9"]


def test_the_pad_holds_still_on_a_phone_while_answers_come_and_go(visit):
    visitor = visit(phone=True).open("digits")
    pad, mouse = visitor.page.get_by_role("img", name="Drawing pad"), visitor.page.mouse
    pad.evaluate("pad => pad.scrollIntoView({block: 'center'})")
    box = pad.bounding_box()
    visitor.button("Clear").click()
    expect(visitor.answer).to_contain_text("No answer yet")

    mouse.move(box["x"] + 130, box["y"] + 40)
    mouse.down()
    mouse.move(box["x"] + 130, box["y"] + 120)
    expect(visitor.page.locator(".brief b")).to_be_in_viewport()
    mouse.up()

    assert pad.bounding_box() == box


@pytest.mark.parametrize(
    ("paper", "ink"), [("white", "navy"), ((0, 0, 0, 0), "black"), ((0, 0, 0, 0), "white")]
)
def test_an_upload_is_read_whatever_its_paper(visit, paper, ink):
    picture = Image.new("RGBA", (500, 300), paper)
    for points in strokes(2, 150, 40, 100):
        ImageDraw.Draw(picture).line(points, ink, 8)
    visitor = visit().open("digits")

    visitor.choose_file("two.png", png_of(picture))

    expect(visitor.page.get_by_text("What the model sees")).to_be_visible()
    expect(visitor.settle().prediction).to_have_text("2")
    expect(visitor.page.get_by_text("so this was inverted")).to_have_count(int(ink != "white"))


def test_a_blank_pad_gets_no_answer_and_cannot_be_taught(visit):
    visitor = visit().open("digits")
    expect(visitor.prediction).to_be_visible()

    visitor.button("Clear").click()
    visitor.button("Invert").click()

    expect(visitor.answer).to_contain_text("No answer yet")
    expect(visitor.button("Teach")).to_be_hidden()
    expect(visitor.tree).to_be_hidden()


def test_a_drawing_is_taught_appears_and_is_undone(visit, pupil):
    digits = pupil("digits")
    before = digits.describe()
    visitor = visit().open("digits")
    expect(visitor.prediction).to_be_visible()  # a sample, which the first stroke must replace
    said = visitor.draw([(0.2, 0.24), (0.8, 0.24)]).prediction.inner_text()

    visitor.correct("dash", new=True)

    expect(visitor.prediction).to_have_text("dash")
    expect(visitor.tree).to_have_accessible_name(f"Tree of {before['nodes'] + 1} nodes")
    expect(visitor.node).to_contain_text("dashtaught")
    eventually(lambda: pixels_of(visitor.tree, "var(--path)") > 100)
    (taught,) = digits.examples()
    assert taught["row"][3 * 8 + 4] > 8 and not any(taught["row"][:16] + taught["row"][48:])

    visitor.button("Undo").click()

    expect(visitor.prediction).to_have_text(said)
    expect(visitor.tree).to_have_accessible_name(f"Tree of {before['nodes']} nodes")
    assert digits.describe()["digest"] == before["digest"]


def test_an_uploaded_picture_is_sent_as_its_pixels(visit):
    picture = Image.new("RGB", (40, 60), "black")
    ImageDraw.Draw(picture).rectangle((0, 0, 39, 29), "red")
    visitor = visit().open("picture-forest")

    with visitor.page.expect_request("**/explain") as sent:
        visitor.choose_file("flag.png", png_of(picture))

    (row,) = sent.value.post_data_json["rows"]
    assert len(row) == 6 * 4 * 3 and row[:3] == [255, 0, 0] and row[-3:] == [0, 0, 0]
    expect(visitor.settle().page.get_by_role("img", name="What each pixel adds")).to_be_visible()
    visitor.drop_file("notes.txt", b"no picture")
    expect(visitor.problem).to_contain_text("Cannot read notes.txt as a picture")
