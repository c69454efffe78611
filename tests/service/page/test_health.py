"""The web page's Health screen, on a server that logs predictions."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
from playwright.sync_api import expect

import examples
from pupils import Pupil
from server import eventually
from softwood.recipe import ROUND

TURNED_DOWN = {
    "at": "2026-01-05T09:00:00Z",
    "against": 1,
    "promoted": False,
    "reason": "its error is 9% against 2%, which is clearly worse",
    "outcomes": 1200,
    "lessons": 1,
}


def health(visit, name):
    visitor = visit().open(name)
    visitor.go("Health")
    return visitor


def test_outcomes_are_uploaded_outlive_a_promotion_and_are_erased(visit, open_server):
    examples.publish(open_server.models, "watched", 1, "penguins")
    model, rows = Pupil(open_server, "watched"), examples.rows("penguins", 40)
    model.wait_for(1)
    body = {"rows": rows, "references": [f"bird/{at}" for at in range(40)]}
    said = model.send("POST", "/predict", json=body).json()["predictions"]
    wrong = "Adelie" if said[0] == "Gentoo" else "Gentoo"
    lines = [f"bird/{at},{label}" for at, label in enumerate([wrong, *said[1:20]])]
    visitor = health(visit, "watched")
    quality, lookup = visitor.field("Quality"), visitor.field("Look up a reference")
    expect(quality).to_contain_text("No outcome is in yet")

    visitor.drop_file("truth.csv", "\n".join(["reference,label", *lines, "ghost,Adelie"]).encode())
    expect(visitor.field("Outcomes")).to_contain_text("Recorded 20 outcomes from truth.csv")
    expect(visitor.field("Outcomes")).to_contain_text("“ghost” is unknown")
    expect(quality.get_by_role("img")).to_be_visible()
    examples.publish(open_server.models, "watched", 2, "penguins")
    model.wait_for(2)
    visitor.poll()
    expect(visitor.field("Version")).to_have_value("version 2")
    expect(quality).to_contain_text("Accuracy95% (76.4% to 99.1%)")  # Wilson's, for 19 of 20
    expect(quality).to_contain_text("20 of 40 predictions (50%)")

    visitor.field("Reference").fill("bird/0")
    visitor.button("Look up").click()
    lookup.get_by_text(f"by version 1. Outcome: {wrong}").click()
    expect(lookup.locator(".sentences li")).to_have_text(model.explain(rows[0])["reasons"])
    visitor.expect_accessible()
    visitor.button("Erase…").click()
    visitor.button("Erase for good").click()
    expect(lookup).to_contain_text("Erased 1 prediction, 1 outcome and 0 lessons.")
    expect(lookup).not_to_contain_text("bill_length_mm")
    expect(quality).to_contain_text("19 of 39 predictions")


def test_the_share_automated_and_its_precision_are_shown(visit, open_server, cli, penguins_csv):
    folder, birds = open_server.models / "promising", pd.read_csv(penguins_csv)
    birds["bill_length_mm"] += np.random.default_rng(0).normal(0, 4, len(birds))
    birds.to_csv(data := open_server.models.parent / "noisy-birds.csv", index=False)
    source = open_server.models / "penguins"
    cli("threshold", source, "--precision", 0.96, "--data", data, "--out", folder)
    model = Pupil(open_server, "promising")
    model.wait_for(1)
    headers = {"content-type": "text/csv"}
    reply = model.send("POST", "/predict", content=data.read_bytes(), headers=headers).json()
    outcomes = zip(reply["ids"], birds.species, strict=True)
    body = {"outcomes": [{"prediction": id, "label": label} for id, label in outcomes]}
    model.send("POST", "/outcomes", json=body)

    quality = health(visit, "promising").field("Quality")

    confident = np.array(reply["confident"])
    right = (birds.species == reply["predictions"])[confident]
    assert 0 < confident.mean() < 1
    expect(quality).to_contain_text(f"Share automated{round(100 * confident.mean(), 1):g}% (")
    expect(quality).to_contain_text(f"Right when automated{round(100 * right.mean(), 1):g}% (")


def test_drift_and_rounds_are_told_and_only_a_sound_version_is_recommended(visit, open_server):
    model, folder = Pupil(open_server, "staged"), open_server.models / "staged"
    model.predict(*(row | {"body_mass_g": 6000} for row in examples.rows("penguins", 344)))
    bundle = examples.load("penguins").bundle
    details = {**bundle.details, ROUND: {"version": 3, "decision": TURNED_DOWN}}
    replace(bundle, details=details).save(folder, staged=True)
    damaged = bundle.save(folder, staged=True)
    (damaged / "model.onnx").write_bytes(b"")
    eventually(lambda: model.describe()["staged"] == [2, 3, 4])
    visitor = health(visit, "staged")

    drifted = visitor.page.get_by_role("list", name="Drift").locator("li", has_text="drifted")
    expect(drifted.filter(has_text="body_mass_g")).to_be_visible()
    expect(drifted.filter(has_text="island")).to_have_count(0)
    versions = visitor.field("Versions")
    roles = ["Version 4failed", "Version 3staged", "Version 2staged", "Version 1serving"]
    expect(versions.locator("li")).to_contain_text(roles)
    expect(versions).to_contain_text(
        f"1,200 outcomes and 1 lesson, and not promoted over version 1: {TURNED_DOWN['reason']}."
    )
    command = shlex.split(versions.locator("code").inner_text())
    assert command == ["softwood", "promote", str(folder / "2")]
    visitor.button("Open version 2").click()
    expect(visitor.page.get_by_text("Version 2 is staged.")).to_be_visible()
