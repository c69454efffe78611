"""`softwood retrain`, against a running server."""

import signal
import subprocess
import sys

import pytest

import softwood
from examples import publish
from server import Server, eventually
from softwood.monitoring.comparison import ServedLessons
from softwood.monitoring.drift import trained_on
from softwood.versions import versions
from softwood_training.retrain import judge

KEY = "secret"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    publish(models := tmp_path_factory.mktemp("served"), "diabetes")
    with Server(models, env={"SOFTWOOD_TEACH_KEY": KEY}) as running:
        yield running


@pytest.fixture
def client(server):
    with softwood.Client(server.url, KEY) as client:
        yield client


@pytest.fixture
def served(server, client, trained, points, request):
    def serve(target):
        name = request.node.name[5:25]
        folder = trained(points(0, 200), target, name=name).parent.rename(server.models / name)
        eventually(lambda: name in [each["name"] for each in client.models()])
        return folder

    return serve


@pytest.fixture
def retrain(cli, server, tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTWOOD_TEACH_KEY", f"{KEY},older")

    def run(folder, *flags):
        ran = cli("retrain", folder, tmp_path / "train.csv", "--from", server.url, *flags)
        assert ran.code == 0, ran.err
        return ran.out

    return run


def test_lessons_are_fetched_into_no_file_that_a_kill_would_leave(
    server, client, tmp_path, monkeypatch
):
    model = softwood.load(server.models / "diabetes")
    client.teach("diabetes", [[1.0] * len(model.columns)], [100.0], ids=["private"])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    lessons = ServedLessons.fetch(client, "diabetes")
    client.delete("diabetes", "private")
    assert lessons.read(model).ids.tolist() == ["private"]
    assert not list(tmp_path.iterdir())


def test_lessons_are_trained_on_but_for_suspects_and_those_held_out(
    served, client, retrain, points
):
    folder, good = served("side"), points(1, 300).assign(colour="green")
    wrong = good[good.x < 0.1][:3].assign(side="right", y=lambda rows: rows.y + 0.001)
    client.teach(folder.name, good, good.side)
    client.teach(folder.name, wrong, wrong.side, ids=["wrong-1", "wrong-2", "wrong-3"])
    client.rename(folder.name, {"middle": "left"})

    said = retrain(folder)
    assert "suspect lessons out" in said and f"Promoted {folder.name}/2" in said
    old, new = softwood.load(folder / "1"), softwood.load(folder)
    assert new.version == 2 and set(new.classes) == {"left", "right"} and new.columns == old.columns
    assert "green" in new.schema.columns[-1].categories
    for name in ("trees", "depth", "epochs"):
        assert new.bundle.settings[name] == old.bundle.settings[name]
    assert not trained_on(new.bundle, new.schema.parse(wrong)).any()
    assert 0.7 < trained_on(new.bundle, new.schema.parse(good)).mean() < 0.85
    eventually(lambda: client.describe(folder.name)["version"] == 2)
    assert client.describe(folder.name)["examples"] == 303

    assert "Nothing to do" in retrain(folder) and versions(folder) == [1, 2]


def test_a_version_that_lost_a_class_stays_staged(served, retrain, points, tmp_path):
    folder = served("side")
    points(0, 200).query("side != 'middle'").to_csv(tmp_path / "train.csv", index=False)
    assert "lacks the class 'middle'" in retrain(folder) and softwood.load(folder).version == 1


def test_a_version_from_spoilt_data_stays_staged(served, client, retrain, points, tmp_path):
    folder, lessons = served("sum"), points(1, 60)
    points(0, 600, shuffled=True).to_csv(tmp_path / "train.csv", index=False)
    assert "Did not promote" in retrain(folder)
    client.teach(folder.name, lessons, lessons["sum"])
    assert "Did not promote" in retrain(folder)
    assert versions(folder) == [1, 2, 3] and softwood.load(folder).version == 1

    points(0, 600).to_csv(tmp_path / "train.csv", index=False)
    points(2, 100).to_csv(held := tmp_path / "held.csv", index=False)
    assert "--stage was given" in retrain(folder, "--holdout", held, "--stage")
    assert "on 100 rows" in retrain(folder, "--holdout", held, "--seed=1").splitlines()[-1]
    assert softwood.load(folder).version == 5


def test_a_schedule_outlasts_failures_and_ends_on_sigterm(server):
    command = ["retrain", server.models / "diabetes", "--from", server.url, "--every", "0.1s"]
    with subprocess.Popen(
        [sys.executable, "-m", "softwood", *command, "--key=wrong"],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        errors = (line for line in process.stderr if line.startswith("Error"))
        try:
            assert "not one of this server's" in next(errors) and next(errors)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0


def test_a_period_needs_its_unit(cli):
    ran = cli("retrain", "model", "--from", "http://localhost", "--every", "6")
    assert ran.code == 2 and "30m, 6h or 1d" in ran.err


@pytest.mark.parametrize(
    ("old", "new", "promoted", "reason"),
    [
        (0.10, 0.11, True, "not clearly worse"),
        (0.10, 0.20, False, "which is clearly worse"),
        (0.10, 0.45, False, "lead over guessing"),
        (None, 0.10, False, "--holdout"),
    ],
)
def test_without_unseen_rows_the_validation_scores_decide(old, new, promoted, reason):
    old, new = (
        {"rows": 1000, "error": each, "baseline_error": 0.5} if each else {} for each in (old, new)
    )
    verdict = judge(None, old, new, 0.05)
    assert verdict.promote == promoted and reason in verdict.reason
