"""Programs and stores from every release still work. `record.py` writes the folders."""

import json
import shutil
from pathlib import Path

import pytest

import examples
import surface
from server import Server

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/recorded.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def recorded(release):
    return json.loads((release / "recorded.json").read_text())


@pytest.fixture(scope="module")
def offered():
    with Server(examples.FOLDER) as server:
        return {
            "flags": surface.flags(),
            "signatures": surface.signatures(),
            "routes": surface.routes(server.client),
            "keys": surface.reply_keys(server.client),
        }


@pytest.mark.parametrize("part", ["flags", "signatures", "routes", "keys"])
def test_what_a_release_offered_stays(part, recorded, offered):
    lost = set(recorded[part]) - set(offered[part])
    assert {
        line for line in lost if "(" not in line or line.split("(")[0] not in surface.REFUSED
    } == set()


def test_a_store_is_listed_obeyed_and_taught(release, recorded, tmp_path):
    state = shutil.copy(release / "store.sqlite", tmp_path)
    with Server(release / "models", state=state) as server:
        client, path = server.client, "/v1/models/moons"
        assert client.get(path).json()["revision"] == recorded["store"]["revision"]
        listed = client.get(f"{path}/examples").json()["examples"]
        for now, then in zip(listed, recorded["store"]["examples"], strict=True):
            if "support" in then:  # It is worked out anew, and not stored.
                then = then | {"support": pytest.approx(then["support"], abs=0.01)}
            assert {key: now[key] for key in then} == then

        def answers():
            rows = [[2.5, 1.5], [0.0, 1.0], [1.0, -0.5]]
            return client.post(f"{path}/predict", json={"rows": rows}).json()["predictions"]

        assert answers() == ["star", "star", "lower"]
        client.delete(f"{path}/examples/second").raise_for_status()
        assert answers() == ["star", "lower", "lower"]
        again = {"examples": [{"id": "gone", "row": [1.0, -0.5], "label": "upper"}]}
        assert client.post(f"{path}/examples", json=again).status_code == 409
