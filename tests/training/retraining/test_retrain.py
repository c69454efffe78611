"""`softwood retrain`, against a running server."""

import itertools
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import softwood
from examples import publish
from server import Server, eventually
from softwood import versions
from softwood.cli.compare import as_served
from softwood.data.dataset import Dataset
from softwood.lessons.absorbed import STILL_VOTE
from softwood.monitoring.drift import trained_on
from softwood_training.retraining import rows as collecting
from softwood_training.retraining.fitting import noise_proof_losses
from softwood_training.retraining.plan import Request, past_rounds
from softwood_training.retraining.rounds import Retrainer

KEY = "secret"
NAMES = (f"m{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    publish(models := tmp_path_factory.mktemp("served"), "diabetes")
    with Server(models, env={"SOFTWOOD_TEACH_KEY": KEY}, log_predictions=1) as running:
        yield running


@pytest.fixture
def client(server):
    with softwood.Client(server.url, KEY) as client:
        yield client


@pytest.fixture
def served(server, client, trained):
    def serve(frame, target="side", *flags, learn=None):
        folder = trained(frame, target, *flags, name=next(NAMES)).parent
        if learn is not None:
            (model := softwood.load(folder)).learn(learn, learn[target])
            model.save(folder)
        folder = folder.rename(server.models / folder.name)
        eventually(lambda: folder.name in [each["name"] for each in client.models()])
        return folder

    return serve


@pytest.fixture
def happened(client):
    """Predict some rows, and send the outcomes of those that are `heard`."""

    def send(folder, rows, target="side", heard=slice(None)):
        ids = np.array(client.answer(folder.name, rows.drop(columns=target))["ids"])
        client.outcomes(folder.name, rows[target][heard], ids=ids[heard])

    return send


@pytest.fixture
def retrain(cli, server, monkeypatch):
    monkeypatch.setenv("SOFTWOOD_TEACH_KEY", f"{KEY},older")

    def run(folder, *flags):
        ran = cli("retrain", folder, "--from", server.url, *flags)
        assert ran.code == 0, ran.err
        return ran.out

    return run


def two_sided(rows):
    return rows.assign(side=np.where(rows.side == "left", "left", "right"))


def mirrored(rows):
    return rows.assign(x=(1 - rows.x).round(5))


def seen(model, rows):
    return trained_on(model.bundle, model.schema.parse(rows))


def test_lessons_are_fetched_into_no_file_that_a_kill_would_leave(
    server, client, tmp_path, monkeypatch
):
    model = softwood.load(server.models / "diabetes")
    client.teach("diabetes", [[1.0] * len(model.columns)], [100.0], ids=["private"])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    [taught] = as_served([model], client)
    client.delete("diabetes", "private")
    assert list(taught.state.positions) == ["private"]
    assert not list(tmp_path.iterdir())


def test_lessons_are_absorbed_but_for_suspects_and_a_deleted_one_is_unlearned(
    served, client, retrain, points
):
    folder, good = served(points(0, 60)), points(1, 600).assign(colour="green")
    name, ids = folder.name, [f"good-{at}" for at in range(600)]
    wrong = good[good.x < 0.1][:3].assign(side="right", y=lambda rows: rows.y + 0.001)
    client.teach(name, good, good.side, ids=ids)
    client.teach(name, wrong, wrong.side, ids=["wrong-1", "wrong-2", "wrong-3"])
    client.rename(name, {"middle": "left"})

    said = retrain(folder, "--slack=0.5")
    assert "on 301 of the newest lessons" in said and f"Promoted {name}/2" in said
    new = softwood.load(folder)
    assert set(new.classes) == {"left", "right"} and "green" in new.schema.columns[-1].categories
    assert not seen(new, wrong).any() and seen(new, good).mean() > 0.97
    eventually(lambda: client.describe(name)["version"] == 2)
    described = client.describe(name)
    assert described["absorbed"] == described["examples"] == 603
    assert described["retraining"]["promoted"] and described["retraining"]["against"] == 1
    assert client.predict(name, wrong).tolist() == ["right"] * 3
    assert "wrong-1" in [each["id"] for each in client.examples(name, suspect=True)]
    assert "Nothing to do" in retrain(folder, "--slack=0.5")

    at = int(seen(new, good).argmax())
    assert client.delete(name, ids[at]) == [2] and client.delete(name, "wrong-1") == []
    assert f"Promoted {name}/3" in retrain(folder, "--slack=0.5")
    assert not seen(softwood.load(folder), good[at : at + 1])


def test_a_changed_world_is_followed_by_forgetting(served, client, happened, retrain, points):
    folder, fresh = served(points(0, 600)), mirrored(points(2, 300))
    happened(folder, later := mirrored(points(1, 400)))
    assert "Promoted" in retrain(folder)
    model = softwood.load(folder)
    decision = model.describe()["retraining"]
    assert decision["half_life"] == 125 and (decision["outcomes"], decision["held_out"]) == (
        400,
        200,
    )
    assert np.mean(model.predict(fresh) == fresh.side) > 0.85 and seen(model, later).all()
    assert model.bundle.settings["effort"] == "quick"
    assert model.bundle.recipe == softwood.load(folder / "1").bundle.recipe


def test_short_rounds_choose_a_half_life_on_more_rows_than_are_new(
    served, happened, retrain, points
):
    folder = served(points(0, 1000))
    happened(folder, mirrored(points(1, 900)))
    assert "Promoted" in retrain(folder)
    happened(folder, mirrored(points(2, 100)))
    assert "half-life of 500 rows" in retrain(folder)


@pytest.mark.parametrize("fault", ["mistakes", "unsure", "one-sided", "mostly one-sided"])
def test_labels_that_were_chosen_do_not_judge(fault, served, client, happened, retrain, points):
    def noisy(seed, count):
        rows = points(seed, count)
        return rows.assign(
            side=np.where(np.random.default_rng(seed + 50).random(count) < rows.x, "a", "b")
        )

    folder, rows = served(noisy(10, 400)), noisy(11, 1500)
    if fault in ("mistakes", "unsure"):
        wrong = softwood.load(folder).predict(rows) != rows.side
        rows = rows[wrong if fault == "mistakes" else rows.x.between(0.4, 0.6)]
        client.teach(folder.name, rows, rows.side)
    else:
        others = (fault != "one-sided") & (np.arange(len(rows)) % 8 == 0)
        happened(folder, rows, heard=((rows.side == "a") | others).to_numpy())
    said = retrain(folder)
    assert "cannot judge a version" in said and "earlier rows" in said
    assert "one-sided" not in fault or softwood.load(folder).version == 1


def test_wrong_outcomes_promote_nothing(served, happened, retrain, points):
    folder = served(points(0, 200), "sum")
    happened(folder, points(1, 400, shuffled=True), "sum")
    assert "clearly better, but its answers fit the labels no better than chance" in retrain(folder)

    folder, rows = served(points(0, 400)), points(1, 400)
    rows.loc[::2, "side"] = points(2, 400).side[::2]
    happened(folder, rows)
    assert "as on wrong labels" in retrain(folder, "--slack=0.3", "--half-life=inf")


def test_a_model_gains_nothing_from_having_learned_that_labels_are_wrong(points, trained):
    model, random = (
        softwood.load(trained(two_sided(points(0, 50)), "side")),
        np.random.default_rng(0),
    )
    chances = random.beta(0.3, 0.3, 4000)
    labels = 1 * (random.random(4000) < chances) ^ (random.random(4000) < 0.3)
    held = Dataset(model.schema, model.target_schema, np.zeros((4000, 1)), labels)
    right = np.column_stack([1 - chances, chances])
    flattened, blurred = 0.2 + 0.6 * right, right + random.normal(0, 0.3, (4000, 1)) * [1, -1]
    losses = [noise_proof_losses(each, held).mean() for each in (right, flattened, blurred)]
    assert losses[0] == pytest.approx(losses[1]) and losses[0] < losses[2]


def test_near_copies_do_not_make_remembering_look_like_learning(served, client, retrain, points):
    def coin_flips(seed, count):
        side = np.random.default_rng(seed).choice(["a", "b"], count)
        return points(seed + 10, count).assign(side=side)

    folder = served(coin_flips(0, 200))
    rows = coin_flips(1, 100).sample(1000, replace=True, random_state=0, ignore_index=True)
    client.teach(folder.name, rows.assign(x=rows.x + rows.index * 1e-7), rows.side)
    retrain(folder)
    new = softwood.load(folder / "2")
    assert not new.bundle.details[STILL_VOTE] and new.describe()["retraining"]["after"] > 0.25


def test_the_whole_recipe_is_followed_and_what_cannot_be_is_staged(
    served, client, happened, retrain, points, tmp_path
):
    def table(seed, count):
        return two_sided(points(seed, count)).assign(w=2.0, day=np.arange(count) + 1000 * seed)

    table(3, 50).to_csv(validation := tmp_path / "validation.csv", index=False)
    flags = ["--positive=left", "--threshold=0.1", "--class-weight=balanced", "--weight=w"]
    saved = table(4, 3).assign(side="left", x=0.9)
    folder = served(
        table(0, 200), "side", *flags, "--time=day", "--validation", validation, learn=saved
    )
    client.teach(folder.name, table(5, 1).drop(columns="w"), ["left"])
    assert "it takes 50 new rows" in retrain(folder)
    old, new = softwood.load(folder), softwood.load(folder / "3")
    assert old.version == 2 and new.bundle.recipe.settings == old.bundle.recipe.settings
    assert new.bundle.recipe == old.bundle.recipe and new.target_schema == old.target_schema
    assert seen(new, saved).all() and new.predict(saved).tolist() == ["left"] * 3

    happened(folder, table(1, 300))
    client.teach(folder.name, table(2, 3), ["third"] * 3)
    said = retrain(folder)
    assert "Did not promote" in said and "--threshold is for the two classes of before" in said


@pytest.mark.parametrize("target", ["side", "sum"])
def test_rows_without_weights_weigh_as_others_with_their_labels(
    target, served, happened, retrain, points
):
    def table(seed, count):
        rows, high = points(seed, count), np.random.default_rng(seed + 50).random(count) < 0.2
        return rows.assign(side=np.where(high, "high", "low"), sum=high + rows.x / 100)

    first = table(10, 300)
    folder = served(first.assign(w=np.where(first.side == "high", 16, 1)), target, "--weight=w")
    happened(folder, table(11, 900), target)
    retrain(folder)
    model = softwood.load(folder / "2")
    assert model.answer(model.schema.parse(first)).outputs[:, 0].mean() > 0.6  # 0.2 without weights
    said = retrain(folder, "--without-original-data")
    assert "Did not promote" in said and "none of its rows has a weight in 'w'" in said


def test_a_version_that_was_trained_by_hand_gets_the_outcomes_too(
    served, happened, retrain, points
):
    folder = served(points(0, 200))
    happened(folder, points(1, 120))
    retrain(folder)
    softwood.load(folder / "1").save(folder)
    assert "120 outcomes and 0 lessons are new" in retrain(folder)


def test_a_precision_is_calibrated_on_outcomes_that_are_not_trained_on(
    served, happened, retrain, points, cli, tmp_path
):
    folder = served(points(0, 300))
    points(1, 300).to_csv(file := tmp_path / "calibration.csv", index=False)
    assert cli("threshold", folder, "--precision=0.9", "--data", file, "--out", folder).code == 0
    happened(folder, later := mirrored(points(2, 600)))
    assert "Promoted" in retrain(folder)
    model, fresh = softwood.load(folder), mirrored(points(3, 500))
    assert seen(model, later).tolist() == [True] * 300 + [False] * 300
    confident = model.confident(fresh)
    assert confident.mean() > 0.3 and (model.predict(fresh) == fresh.side)[confident].mean() > 0.88

    file.unlink()
    happened(folder, points(4, 400, shuffled=True))
    assert retrain(folder).splitlines()[-1].count("precision of 0.9, since") == 1
    assert "no precision" not in softwood.load(folder / "4").describe()["retraining"]["reason"]


def test_erased_references_leave_every_file(served, client, retrain, points, cli, tmp_path):
    def table(seed, count):
        return points(seed, count).assign(who=[f"{seed}-{at}" for at in range(count)])

    files = [tmp_path / f"{name}.csv" for name in ("validation", "calibration", "holdout")]
    for seed, file in enumerate(files, 1):
        table(seed, 200).to_csv(file, index=False)
    folder = served(table(0, 300), "side", "--reference=who", "--validation", files[0])
    cli("threshold", folder, "--precision=0.8", "--data", files[1], "--out", folder)
    for reference in ("1-0", "2-0", "2-1", "3-0", "3-1", "3-2"):
        client.erase_reference(folder.name, reference)

    def sizes(version):
        bundle = softwood.load(folder / version).bundle
        held = bundle.details["round"]["decision"]["held_out"]
        return bundle.scores["rows"], len(bundle.arrays["calibration_records"]), held

    retrain(folder)
    retrain(folder, "--holdout", files[2])
    assert sizes("3")[:2] == (199, 198) and sizes("4")[2] == 197


def test_a_rare_class_keeps_its_suspects(served, client, retrain, points):
    rows = points(0, 400)
    folder = served(rows.assign(side=np.where(rows.x > 0.9, "rare", "usual")))
    odd = points(1, 100).query("x < 0.3")[:3]
    client.teach(folder.name, odd, ["rare"] * 3)
    assert list(client.examples(folder.name, suspect=True))
    retrain(folder)
    assert seen(softwood.load(folder / "2"), odd).all()


def test_a_class_that_only_lessons_know_goes_on_voting(served, client, retrain, points):
    folder, rows = served(points(0, 200)), points(1, 3).assign(x=0.5, colour="green")
    client.teach(folder.name, rows, ["new"] * 3)
    retrain(folder)
    eventually(lambda: 2 in client.describe(folder.name)["versions"])
    described = client.describe(f"{folder.name}/2")
    assert (described["examples"], described["absorbed"]) == (3, 0)


def test_a_column_that_is_constant_no_longer_is_offered_once(served, happened, retrain, points):
    folder = served(points(0, 200).assign(y=0.5), "sum")
    happened(folder, points(1, 300), "sum")
    assert "it adds the column 'y'" in retrain(folder).splitlines()[-1]
    assert "y" in softwood.load(folder / "3").columns and "y" not in softwood.load(folder).columns
    happened(folder, points(2, 100), "sum")
    assert "adds the column" not in retrain(folder, "--keep=1")
    assert 3 in versions.versions(folder)


def test_other_data_is_judged_too(served, retrain, points, tmp_path):
    folder, file = served(points(0, 200)), tmp_path / "other.csv"
    points(0, 200).query("side != 'middle'").to_csv(file, index=False)
    assert "lacks the class 'middle'" in retrain(folder, file)
    points(1, 600, shuffled=True).to_csv(file, index=False)
    assert "Did not promote" in retrain(folder, file)

    points(0, 1500).to_csv(file, index=False)
    points(2, 500).to_csv(held := tmp_path / "held.csv", index=False)
    assert "--stage was given" in retrain(folder, file, "--holdout", held, "--stage")
    assert "Promoted" in retrain(folder, file, "--holdout", held, "--keep=2")
    assert versions.versions(folder) == [1, 4, 5]


def test_a_running_retrainer_parses_each_row_once_and_heeds_erasures(
    served, client, happened, points, monkeypatch
):
    def table(seed, count):
        return points(seed, count).assign(who=[f"{seed}-{at}" for at in range(count)])

    folder, parsed = served(table(0, 100), "side", "--reference=who"), []
    parse = collecting.Collector._parsed

    def counting(collector, items, order):
        parsed.append(len(items))
        return parse(collector, items, order)

    monkeypatch.setattr(collecting.Collector, "_parsed", counting)
    retrainer = Retrainer(Request(folder=folder), client, print, print)
    happened(folder, table(1, 120))
    retrainer.run()
    happened(folder, table(2, 30))
    for reference in ("0-0", "1-0"):
        client.erase_reference(folder.name, reference)
    retrainer.run()
    model = softwood.load(folder / "3")
    assert parsed == [120, 30]
    for rows in (table(0, 100), table(1, 120)):
        assert seen(model, rows).tolist() == [False] + [True] * (len(rows) - 1)


def test_a_round_that_was_killed_is_made_again_and_its_drafts_go(
    served, happened, retrain, points, monkeypatch
):
    folder = served(points(0, 200))
    happened(folder, mirrored(points(1, 400)))
    with monkeypatch.context() as patched:
        patched.setattr(versions, "promote", lambda _: sys.exit(0))
        retrain(folder)
    (draft := folder / ".draft-left").mkdir()
    os.utime(draft, (draft.stat().st_mtime - 5,) * 2)
    assert softwood.load(folder).version == 1
    assert f"Promoted {folder.name}/3" in retrain(folder) and not draft.exists()

    versions.promote(folder / "1")
    assert "Nothing to do" in retrain(folder)


def test_a_schedule_waits_for_rows_outlasts_failures_and_ends_on_sigterm(
    server, served, happened, points
):
    folder = served(points(0, 200))
    happened(folder, mirrored(points(1, 300)))
    (away := server.models / f".{folder.name}").mkdir()
    command = ["retrain", folder, "--from", server.url, "--after=400", f"--key={KEY}"]
    with subprocess.Popen(
        [sys.executable, "-m", "softwood", *command], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            happened(folder, mirrored(points(2, 100)))
            eventually(lambda: versions.locate(folder).name == "2", 120)
            assert softwood.load(folder).describe()["retraining"]["outcomes"] == 400
            folder.rename(away)
            errors = (line for line in process.stderr if line.startswith("Error"))
            assert next(errors) and next(errors)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--every=6", "30m, 6h or 1d"),
        ("--slack=nan", "not a number"),
        ("--half-life=nan", "not a number"),
        ("--positive=lft", "no class 'lft'"),
    ],
)
def test_a_bad_flag_is_refused_before_training(flag, said, cli, server, served, points):
    folder = served(two_sided(points(0, 50)))
    ran = cli("retrain", folder, "--from", server.url, f"--key={KEY}", flag)
    assert ran.code and said in ran.err


def test_forgetting_goes_on_in_a_moving_world_through_a_round_that_cannot_tell(
    served, happened, retrain, points
):
    folder = served(points(0, 1000))
    for seed, flags in enumerate([["--half-life=500"], ["--half-life=500"], []], 1):
        happened(folder, points(seed, 1000))
        assert "half-life" in retrain(folder, *flags)
    assert [each.moved for each in past_rounds(folder)] == [True, True, False]
