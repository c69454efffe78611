"""What the Dockerfile takes from a checkout. `.ci/image.py` builds and runs the image."""

import re
from pathlib import Path

import examples

ROOT = Path(__file__).parent.parent


def test_only_the_example_models_reach_the_image_or_the_builder():
    expected = {f"models/{name}/1" for name in examples.NAMES}
    copied = re.findall(r"^COPY (?!--from)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.M)
    sources = " ".join(copied).split()
    assert {each for each in sources if each.startswith(("models", "."))} == expected
    first, *rules = (ROOT / ".dockerignore").read_text().split()
    assert first == "*" and {each[1:] for each in rules if each.startswith("!models")} == expected
