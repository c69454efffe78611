"""The web page stays truthful, and keeps the user's work, whatever the server does."""

import os
import re
import shutil
import signal

from playwright.sync_api import expect

import examples
from pupils import Pupil
from server import Server, eventually


def test_the_page_outlives_a_server_that_pauses_stops_and_starts(visit, tmp_path):
    examples.publish(tmp_path, "penguins")
    with Server(tmp_path) as server:
        visitor = visit(server)
        page, banner = visitor.page, visitor.page.locator("main > .problem")
        # The sign of waiting soon gives way to the error, so the page's time is held still.
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        visitor.open("penguins")

        os.kill(server.pid, signal.SIGSTOP)
        visitor.field("year").fill("2009")
        page.clock.run_for(1000)
        expect(page.locator(".waiting:visible").first).to_have_text("Waiting for the server…")
        expect(visitor.answer).to_have_css("opacity", "0.4")
        page.clock.run_for(10_000)
        expect(page.locator(".trial").get_by_role("alert")).to_contain_text("did not answer in")
        expect(banner).to_contain_text("What you see is from")
        os.kill(server.pid, signal.SIGCONT)
        page.clock.resume()
        expect(visitor.problem).to_have_count(0)
        expect(visitor.field("Attributions")).to_contain_text("year2009")
        expect(visitor.answer).to_have_css("opacity", "1")

        server.stop()
        page.clock.fast_forward(3000)
        expect(banner).to_contain_text("cannot be reached")
        expect(visitor.answer).to_have_css("opacity", "0.4")
        visitor.field("year").fill("2007")
        expect(visitor.problem).to_have_count(2)
        server.flags["port"] = server.port
        server.start()
        page.clock.fast_forward(3000)
        expect(visitor.problem).to_have_count(0)
        expect(visitor.field("Attributions")).to_contain_text("year2007")


def test_work_and_links_outlive_versions_and_a_removed_model_goes(visit, open_server, penguins_csv):
    def publish(version, like):
        examples.publish(open_server.models, "fresh", version, like)
        Pupil(open_server, "fresh").wait_for(version)
        visitor.poll()

    def work_is_kept(version):
        expect(page).to_have_url(re.compile(f"version={version}"))
        expect(visitor.field("birds.csv")).to_contain_text("344 rows")
        expect(visitor.field("year")).to_have_value("2009")

    visitor = visit().open("moons")
    page = visitor.page
    publish(1, "penguins")
    visitor.switch("fresh")
    visitor.enter({"year": 2009}).drop_file("birds.csv", penguins_csv.read_bytes())
    work_is_kept(1)
    link = page.url

    publish(2, "penguins")
    expect(page.get_by_text("Version 2 has replaced version 1.")).to_be_visible()
    work_is_kept(2)
    visitor.field("Version").select_option("version 1")
    work_is_kept(1)
    visitor.switch("moons")
    page.go_back()
    work_is_kept(1)

    page.goto(link)
    page.reload()
    expect(page.get_by_text("Version 1 is not the one serving.")).to_be_visible()
    expect(visitor.field("year")).to_have_value("2009")
    visitor.button("Open version 2").click()
    expect(visitor.field("Version")).to_have_value("version 2")
    publish(3, "moons")  # it has none of the typed row's columns
    visitor.go("Try it")
    expect(visitor.prediction).to_be_visible()
    expect(visitor.field("x")).not_to_have_value("")

    shutil.rmtree(open_server.models / "fresh")
    eventually(lambda: open_server.client.get("/v1/models/fresh").status_code == 404)
    visitor.poll()
    expect(visitor.problem).to_contain_text("There is no model 'fresh'")
    expect(visitor.answer).to_have_count(0)


def test_a_poll_that_ends_as_the_user_moves_on_leaves_the_address_alone(visit):
    visitor = visit().open("penguins")

    # pushState sends no hashchange, which holds open the moment before that event arrives.
    visitor.page.evaluate("""() => {
        document.dispatchEvent(new Event("visibilitychange"));
        history.pushState(null, "", "#model=moons");
    }""")

    # The next poll comes by itself, once that one has ended.
    expect(visitor.page.get_by_role("heading", level=1)).to_have_text("moons")


def test_a_row_that_comes_after_its_model_was_left_does_not_bring_the_user_back(visit):
    visitor = visit().open("moons")
    page = visitor.page
    visitor.drop_file("point.csv", b"x,y\n3,3\n")
    visitor.disturb("/rows?", "held")
    visitor.button("Explain row 2").click()
    visitor.switch("penguins")

    with page.expect_request_finished(lambda request: "/rows?" in request.url):
        visitor.reconnect()

    assert "model=penguins" in visitor.enter({"year": 2009}).page.url


def test_news_from_the_server_takes_away_neither_the_focus_nor_a_selection(visit, pupil):
    moons = pupil("moons")
    moons.teach({"row": [7, 9], "label": "upper", "source": "the first"})
    visitor = visit().open("moons")
    visitor.go("Taught examples")
    visitor.page.get_by_role("cell", name="the first").select_text()
    visitor.button("Delete").focus()

    moons.teach({"row": [8, 9], "label": "star"})
    visitor.poll()

    expect(visitor.button("Delete")).to_have_count(2)
    expect(visitor.button("Delete").last).to_be_focused()
    assert visitor.page.evaluate("String(getSelection())") == "the first"


def test_a_scored_file_says_when_the_model_has_learned_since(visit, pupil):
    moons, visitor = pupil("moons"), visit().open("moons")
    visitor.drop_file("point.csv", b"x,y\n3,3\n")
    expect(visitor.field("Rows")).to_be_visible()

    moons.teach({"row": [3, 3], "label": "star"})
    visitor.poll()

    visitor.button("Score it again").click()
    expect(visitor.field("Rows")).to_contain_text("star")
    expect(visitor.button("Score it again")).to_be_hidden()


def test_a_key_is_asked_for_and_a_stronger_one_to_teach(visit, locked_server):
    visitor = visit(locked_server)
    visitor.page.goto(locked_server.url)
    visitor.button("Cancel").click()
    visitor.button("Enter a key").click()
    visitor.give_key("guess")
    expect(visitor.problem.filter(has_text="That key is not one of")).to_be_visible()
    visitor.give_key("reader")
    visitor.go("Review")  # this server keeps no log
    expect(visitor.page.get_by_text("--log-predictions").first).to_be_visible()
    visitor.go("Try it")

    visitor.settle().correct("third", new=True)
    expect(visitor.problem).to_contain_text("This key may not do that")
    visitor.button("Enter a key").click()
    visitor.give_key("teächer")
    expect(visitor.node).to_contain_text(re.compile("thirdtaught.*YoursExample"))

    visitor.button("Change key").click()
    visitor.give_key("mistyped")
    expect(visitor.dialog).to_contain_text("That key is not one of")
    visitor.button("Cancel").click()
    visitor.go("Taught examples")
    expect(visitor.page.get_by_role("cell", name="third")).to_have_count(1)
    visitor.go("Try it")

    visitor.button("Change key").click()
    visitor.give_key("reader")
    expect(visitor.node).to_contain_text("shown only to someone who may teach")
    visitor.page.reload()
    expect(visitor.prediction).to_have_text("third")

    visitor.button("Forget key").click()
    expect(visitor.problem).to_contain_text("This server needs a key")
    expect(visitor.answer).to_have_count(0)
    assert "softwood.key" not in visitor.page.evaluate("Object.keys(sessionStorage)")
