"""Of the confident answers, the promised share are right, also as lessons and audits arrive."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import beta

import softwood
from boundaries import blobs, dataset, trained
from learners import forest, learner
from softwood.answers import Answers
from softwood.confidence import Labelled, Marked, evidence, find_cutoff, with_precision
from softwood.errors import UnsupportedError
from softwood.lessons.state import Delete
from softwood.loading import open_bundle
from softwood.monitoring.review import review_queue

PRECISION = 0.95
ROWS, TRUTH = blobs(3000, seed=9, apart=1.8)


def calibrated(kind="forest"):
    model = trained(*blobs(300), guard=False, trees=20) if kind == "inserting" else learner(kind)
    x, y = blobs(1500, seed=8, apart=1.8)
    return open_bundle(with_precision(model, PRECISION, dataset(x, y)), threads=1)


def delivered(model, rows=ROWS, truth=TRUTH):
    sure = model.confident(rows)
    return sure.mean(), np.mean(model.predict(rows)[sure] == truth[sure])


def marked(scores, right, labels=0):
    count = len(right)
    return Marked(
        np.reshape(scores, (count, -1)), right, np.ones(count, bool), np.full(count, labels)
    )


def passing(cutoff, scores):
    return np.reshape(scores, (len(scores), -1)) @ cutoff.weights >= cutoff.least


def drawn(count, seed):
    """The first kind of evidence is the log-odds of being right, and the others are noise."""
    random = np.random.default_rng(seed)
    scores = random.normal(3, 2, (count, 3))
    return scores, random.random(count) < 1 / (1 + np.exp(-scores[:, 0]))


@pytest.mark.parametrize("rows", [300, 1000])
def test_the_promise_holds_nine_times_in_ten_although_the_score_is_fitted_on_the_same_rows(rows):
    scores, right = drawn(20_000, 1000)
    found = [passing(find_cutoff(0.97, marked(*drawn(rows, seed))), scores) for seed in range(100)]
    assert np.mean([right[sure].sum() >= 0.97 * sure.sum() for sure in found]) >= 0.9
    assert np.mean(found) > 0.2


def test_the_cutoff_is_the_lowest_at_which_the_clopper_pearson_bound_holds():
    scores, right = np.linspace(8, 0, 1000), np.arange(1000) < 900
    hits, counts = right.cumsum(), np.arange(1, 1001)
    holds = beta.ppf(0.05, hits, counts - hits + 1) >= 0.97
    sure = passing(find_cutoff(0.97, marked(scores, right)), scores)
    assert sure.sum() == pytest.approx(counts[holds].max(), abs=3)


def test_a_few_sure_mistakes_do_not_end_the_search_and_ties_stay_together():
    scores, right = np.linspace(8, 0, 1000), (np.arange(1000) >= 12) & (np.arange(1000) < 800)
    assert passing(find_cutoff(0.97, marked(scores, right)), scores).sum() > 750
    tied = np.repeat([5.0, 2.0], [600, 400])
    assert passing(find_cutoff(0.97, marked(tied, np.arange(1000) < 900)), tied).sum() == 600
    assert find_cutoff(0.97, marked(scores[12:87], right[12:87])).least == np.inf
    assert find_cutoff(0.97, marked(scores[12:88], right[12:88])).least < np.inf


def test_probabilities_that_round_to_one_are_still_told_apart():
    outputs = np.array([[1, 1e-8], [1, 1e-9]], np.float32)
    first, second = evidence(Answers(outputs, ("a", "b"), np.zeros(2, int)))[:, 0]
    assert first < second


def test_one_sure_mistake_on_a_new_class_does_not_end_all_automation():
    scores, right = drawn(1000, 0)
    audits = marked([[9.0, 3, 3]], np.array([False]), labels=7)
    assert passing(find_cutoff(0.97, marked(scores, right), audits), scores).mean() > 0.3


@pytest.mark.parametrize("kind", ["forest", "learned", "no examples", "inserting"])
def test_the_promise_holds_and_is_saved(kind, tmp_path):
    model = calibrated(kind)
    share, precision = delivered(model)
    assert share > 0.1 and precision > PRECISION - 0.01 > np.mean(model.predict(ROWS) == TRUTH)
    assert model.describe()["precision"] == model.bundle.recipe.precision == PRECISION
    assert model.confident(ROWS[:0]).shape == (0,)
    model.learn(ROWS[:50], (TRUTH[:50] + 1) % 3)
    assert model.confident(ROWS[:50]).all()
    for again in (softwood.load(model.save(tmp_path)), pickle.loads(pickle.dumps(model))):
        assert_array_equal(again.confident(ROWS[50:]), model.confident(ROWS[50:]))


def test_the_cutoff_follows_lessons_and_their_deletion():
    model, (rows, labels) = calibrated(), blobs(1500, seed=3, apart=1.8)
    before = model.confident(ROWS)
    spoiled = model.learn(rows, np.where(rows[:, 3] > 0.5, 0, labels))
    assert delivered(model)[1] > PRECISION - 0.01 and delivered(model)[0] < before.mean()
    undone = model.apply(Delete([each["id"] for each in spoiled]))
    assert_array_equal(undone.confident(ROWS), before)


def test_teaching_the_calibration_rows_does_not_flatter_the_cutoff():
    model = calibrated()
    model.learn(*blobs(1500, seed=8, apart=1.8))
    assert delivered(model)[1] > PRECISION - 0.01


def test_a_taught_row_is_confident_unless_equal_rows_differ_in_their_labels():
    blank, mixed = np.zeros((200, ROWS.shape[1])), np.arange(200) % 2
    x, y = blobs(1500, seed=8, apart=1.8)
    for labels, expected in ((mixed * 0, True), (mixed, False)):
        rows = dataset(np.concatenate([x, blank]), np.concatenate([y, labels]))
        model = open_bundle(with_precision(learner("forest"), 0.9, rows), threads=1)
        model.learn(blank[:1], [0])
        assert model.confident(blank[:1]).tolist() == [expected]


@pytest.mark.parametrize("label", [0, 7])
def test_a_few_audits_raise_the_cutoff_only_if_the_world_has_changed(label):
    """The less sure rows now have another label, which may be a new class."""
    model = calibrated()
    records, (share, _) = model.records(model.schema.parse(ROWS[:100])), delivered(model)
    model.promise.rest_on(Labelled(records, TRUTH[:100].tolist()))
    assert delivered(model)[0] == pytest.approx(share, abs=0.05)
    sure = model.predict_proba(ROWS).max(axis=1)
    changed = np.where(sure < np.median(sure[model.confident(ROWS)]), label, TRUTH)
    assert delivered(model, truth=changed)[1] < 0.8
    model.promise.rest_on(Labelled(records, changed[:100].tolist()))
    assert delivered(model, truth=changed)[1] > 0.9


def test_a_forest_finds_a_row_unusual_and_then_is_not_confident():
    model, far = calibrated(), [[9.0, -4, -4, 6]]
    assert 30 < np.median(learner("forest").unusualness(ROWS)) < 80
    assert model.predict_proba(far).max() > 0.99
    assert model.unusualness(far)[0] >= 99 and not model.confident(far)[0]
    assert_array_equal(model.answer(model.schema.parse(ROWS)).unusual, model.unusualness(ROWS))
    with pytest.raises(UnsupportedError, match="keeps no training rows"):
        forest(*blobs(100), examples=False).unusualness(far)
    with pytest.raises(UnsupportedError, match="no precision"):
        learner("forest").confident(far)


def test_rows_that_are_not_confident_come_first_for_review():
    model = calibrated()
    queue = review_queue(model, model.schema.parse(ROWS[:100]), np.ones(100, bool), 100)
    sure = model.confident(ROWS[[each.row for each in queue.picks]])
    assert 0 < sure.sum() < 100 and sure.tolist() == sorted(sure)


@pytest.fixture
def command(cli, tmp_path):
    def run(*flags, rows=1000, kind="forest", labels=TRUTH):
        model = learner(kind)
        table = pd.DataFrame(ROWS, columns=model.columns)
        table[model.target_schema.targets[0]] = labels
        table[:rows].to_csv(data := tmp_path / "rows.csv", index=False)
        model.save(folder := tmp_path / "model")
        return cli("threshold", folder, "--data", data, "--out", folder, *flags)

    return run


def test_the_commands_set_a_precision_and_write_who_is_confident(command, cli, tmp_path):
    ran = command("--precision", PRECISION)
    assert ran.code == 0 and "of 1,000 rows are confident" in ran.out
    model = softwood.load(tmp_path / "model")
    assert (model.version, model.bundle.recipe.calibration.rows) == (2, 1000)
    lines = cli("predict", tmp_path / "model", tmp_path / "rows.csv", "--unusual").out.splitlines()
    assert lines[0] == "prediction,confident,unusual"
    said = [line.split(",")[1].lower() == "true" for line in lines[1:]]
    assert said == model.confident(ROWS[:1000]).tolist()


@pytest.mark.parametrize(
    ("flags", "changes", "message"),
    [
        (["--precision", 0.97], {"rows": 50}, "it takes 76 answers"),
        (["--precision", 0.97], {"labels": TRUTH[::-1]}, "no cut-off can be shown"),
        (["--precision", 0.97], {"kind": "forest regression"}, "only a classifier"),
        (["--precision", 97], {}, "must be above 0"),
        (["--precision", "nan"], {}, "must be above 0"),
        (["--precision", 0.9, "--costs", "1,2"], {}, "give either"),
        (["--precision", 0.9, "--weight", "x0"], {}, "--weight does not go with"),
    ],
)
def test_a_precision_that_cannot_be_promised_is_refused(command, tmp_path, flags, changes, message):
    ran = command(*flags, **changes)
    assert ran.code == 1 and message in " ".join(ran.err.split())
    assert softwood.load(tmp_path / "model").version == 1


def test_a_version_that_loses_the_precision_is_staged(tmp_path):
    calibrated().save(tmp_path)
    with pytest.warns(softwood.StagedWarning, match="no precision"):
        learner("forest").save(tmp_path)
    assert softwood.load(tmp_path).version == 1
