"""Remake the pictures of the web page from the example models: `python docs/screenshots.py`.

It needs Playwright, and `chromium` on PATH.
"""

import io
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import expect
from sklearn.datasets import load_digits

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests/support"))

from pupils import Pupil  # noqa: E402
from server import Server  # noqa: E402
from visitors import Visitor, chromium  # noqa: E402

PENGUIN = {
    "island": "Dream",
    "bill_length_mm": 47.1,
    "bill_depth_mm": 18.6,
    "flipper_length_mm": 190,
    "body_mass_g": 3900,
    "sex": "male",
    "year": 2008,
}
CAPITAL_A = [(0.2, 0.92), (0.5, 0.08), (0.8, 0.92), (0.7, 0.66), (0.3, 0.66)]


def save(visitor: Visitor, name: str) -> None:
    visitor.page.evaluate("document.activeElement.blur(), scrollTo(0, 0)")
    visitor.page.mouse.move(0, 0)
    visitor.page.wait_for_timeout(1000)  # for the pictures in the tree
    picture = Image.open(io.BytesIO(visitor.page.screenshot(full_page=True))).convert("RGB")
    # A palette keeps the file small.
    small = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=20, dither=Image.Dither.NONE)
    small.save(ROOT / "docs/images" / name, optimize=True)


def review_shifted_digits(visitor: Visitor, count: int) -> None:
    """Log digits that sit a pixel to the right, which the model misreads, and label some."""
    data = load_digits()
    rows = np.roll(data.images[:400], 1, axis=2).tolist()
    reply = Pupil(visitor.server, "digits").send("POST", "/predict", json={"rows": rows})
    labels = dict(zip(reply.json()["ids"], data.target.tolist(), strict=False))
    visitor.go("Review")
    for done in range(count):
        expect(visitor.field("Accuracy as you label")).to_contain_text(f"Labelled here{done}")
        id = visitor.page.locator(".item").get_attribute("data-id")
        visitor.page.keyboard.press(str(labels[id]))


def log_drifting_weeks(server: Server, weeks: int) -> None:
    """Made-up traffic with its outcomes, in which bills are measured longer and longer of late."""
    penguins, birds = Pupil(server, "penguins"), pd.read_csv(ROOT / "models/penguins.csv")
    for week in range(weeks):
        some = birds.sample(300, random_state=week)
        some["bill_length_mm"] += max(0, week - weeks // 2) * 1.2
        ids = penguins.send(
            "POST", "/predict", json={"rows": json.loads(some.to_json(orient="records"))}
        ).json()["ids"]
        outcomes = [{"prediction": a, "label": b} for a, b in zip(ids, some.species, strict=True)]
        penguins.send("POST", "/outcomes", json={"outcomes": outcomes})
        with closing(sqlite3.connect(server.flags["state"])) as store, store:
            earlier = "UPDATE softwood_predictions SET logged_at = logged_at - 7 * 86400"
            store.execute(f"{earlier} WHERE name = 'penguins'")


if __name__ == "__main__":
    with Server(ROOT / "models", log_predictions=180) as server, chromium() as browser:
        window = {"width": 1280, "height": 800}
        visitor = Visitor(browser, server, viewport=window, device_scale_factor=1.5)
        visitor.open("penguins").enter(PENGUIN).field("bill_length_mm may change").check()
        expect(visitor.button("Try that row")).to_be_visible()
        save(visitor, "page-forest.png")

        visitor.open("digits").button("Clear").click()
        visitor.draw(CAPITAL_A).correct("A", new=True)
        expect(visitor.prediction).to_have_text("A")
        save(visitor.settle(), "page-boundary.png")

        visitor.button("Undo").click()
        review_shifted_digits(visitor, 60)
        save(visitor, "page-review.png")

        log_drifting_weeks(server, 16)
        visitor.open("penguins").go("Health")
        expect(visitor.field("Quality").get_by_role("img")).to_be_visible()
        save(visitor, "page-health.png")
