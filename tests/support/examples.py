"""The example models, and rows and requests for them."""

import base64
import csv
import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import softwood

FOLDER = Path(__file__).parents[2] / "models"
NAMES = ("penguins", "diabetes", "digits", "moons")


def publish(models, name, version=1, like=None):
    """Put a copy of an example in place as `models/name/version`, all at once."""
    draft = shutil.copytree(FOLDER / (like or name) / "1", models / name / ".draft")
    return draft.rename(models / name / str(version))


def load(name):
    return softwood.load(FOLDER / name, threads=1)


def rows(name, count):
    """Varied rows, as JSON has them."""
    if name == "penguins":
        with (FOLDER / "penguins.csv").open() as file:
            table = list(csv.DictReader(file))
        return [table[at * 7 % len(table)] for at in range(count)]
    schema, random = load(name).schema, np.random.default_rng(0)
    if schema.image:
        return random.integers(0, 17, (count, *schema.image.shape)).tolist()
    low, high = zip(*((column.low, column.high) for column in schema.columns), strict=True)
    return random.uniform(low, high, (count, schema.width)).round(3).tolist()


def tensor(name, data, datatype="FP64"):
    return {"name": name, "datatype": datatype, "shape": list(np.shape(data)), "data": data}


def png(side):
    file = io.BytesIO()
    Image.linear_gradient("L").resize((side, side)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def refusal(reply, status):
    """The message of an error reply, having checked its status and form."""
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/json"
    assert ("retry-after" in reply.headers) == (status == 503)
    return reply.json()["error"]
