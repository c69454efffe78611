"""Rows for the clients to send, and the answers that /v1 gives for them."""

import os

import httpx
import numpy as np

URL, GRPC = os.environ["SERVER"], os.environ["GRPC"]
POINTS = np.array([[0.0, 1.0], [1.0, -0.5], [2.0, 0.25], [np.nan, 1.0]])
PENGUINS = {
    "island": np.array(["Biscoe", "Dream", "Île inconnue"], dtype=object),
    "bill_length_mm": np.array([46.5, 49.0, np.nan], dtype=np.float32),
    "bill_depth_mm": np.array([13.5, 19.5, 18.0]),
    "flipper_length_mm": np.array([211, 198, 185], dtype=np.uint8),
    "body_mass_g": np.array([4500, 3700, 3600], dtype=np.int32),
    "sex": np.array(["female", None, "male"], dtype=object),
    "year": np.array([[2007], [2008], [2009]]),
}
PENGUIN_ROWS = np.column_stack([each.ravel().astype(object) for each in PENGUINS.values()])


def v1(name, rows, verb="predict"):
    rows = np.asarray(rows, dtype=object)
    body = {"rows": np.where(rows != rows, None, rows).tolist()}
    return httpx.post(f"{URL}/v1/models/{name}/{verb}", json=body, timeout=60).json()
