"""The web page's Health screen, on a server that logs predictions."""

from playwright.sync_api import expect

import examples
from pupils import Pupil
from server import eventually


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
