import base64
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mixed_tables import QUICK, forest, table
from softwood_training import SoftForestClassifier

ROWS, SIGNAL = table(400, seed=2)
LABELS = np.where(SIGNAL + ROWS.noise > 0, "good", "bad")


class Page(HTMLParser):
    """A report's tags, and its tables' rows by their first cell."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self._rows, self._in_cell = [], "", [], False
        self.feed(path.read_text("utf-8"))
        self.rows = {row[0]: row[1:] for row in reversed(self._rows)}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self._rows.append([])
        if tag in ("td", "th"):
            self._rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += f"{data}\n"
        if self._in_cell:
            self._rows[-1][-1] += data


def report(cli, folder, model, rows, *flags):
    rows.to_csv(folder / "rows.csv", index=False)
    ran = cli("report", model, folder / "rows.csv", "--out", folder / "r.html", *flags)
    assert ran.code == 0, ran.err
    return Page(folder / "r.html")


def test_the_figures_are_those_of_the_rows(cli, tmp_path):
    old = forest().save(tmp_path / "m")
    seen, signal = table()
    new = SoftForestClassifier(**QUICK | {"epochs": 5}, monotonic_cst={"income": 1, "debt": -1})
    new.fit(seen, seen.assign(y=np.where(signal > 0, "good", "bad")).y)
    rows = ROWS.assign(y=LABELS, branch=np.where(ROWS.index < 100, "north", "south"))
    rows.loc[:9, "y"] = None  # rows without a label must not shift the segments
    flags = "--by", "branch", "--against", old, "--costs", "1,4"
    page = report(cli, tmp_path, new.save(tmp_path / "m"), rows, *flags)

    rows = rows[10:]
    said, chances = new.predict(ROWS[10:]), new.predict_proba(ROWS[10:])[:, 1]
    wrong, good = said != rows.y, rows.y == "good"
    assert page.rows["error"][0] == f"{wrong.mean():.2%}"
    auc, (low, high) = roc_auc_score(good, chances), page.rows["ROC AUC"][1].split(" to ")
    assert float(page.rows["ROC AUC"][0]) == pytest.approx(auc, abs=1e-3)
    assert auc - 0.06 < float(low) < auc < float(high) < auc + 0.06
    assert page.rows["north"][:2] == ["90", f"{wrong[:90].mean():.2%}"]
    cost = np.mean(wrong * np.where(good, 4, 1))
    assert float(page.rows["1 and 4"][0]) == pytest.approx(cost, rel=0.01)
    assert re.search(r"debt\nnever rises\n[\d,]+\n0\n", page.text)
    assert "Compared on 390 rows" in page.text
    assert "This summary tree accounts for" in page.text
    surest = np.argmax(np.abs(chances - 0.5) * wrong)
    assert page.rows[str(surest + 12)][:2] == [rows.y.iloc[surest], said[surest]]
    sections = [each["id"] for tag, each in page.tags if tag == "section"]
    assert sections[:3] == ["scores", "scores-by-segment", "worst-misses"]


def test_it_needs_no_network_and_users_text_stays_text(cli, tmp_path):
    name, label = "<img src=x onerror=alert(1)>", "</table><script>$x$</script>"
    rows = ROWS[["income"]].assign(**{name: ROWS.job.replace("cook", label)})
    labels = rows.assign(y=np.where(ROWS.job == "cook", label, "no")).y
    model = SoftForestClassifier(**QUICK | {"epochs": 5}).fit(rows, labels).save(tmp_path / "m")
    page = report(cli, tmp_path, model, rows.assign(y=labels))
    assert name in page.rows
    assert label in page.rows
    assert "was trained on or taught 400 of these 400 rows" in page.text
    for tag, attributes in page.tags:
        assert tag not in ("script", "link", "iframe")
        assert attributes.get("href", "#").startswith("#")
        if tag == "img":
            kind, content = attributes["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            assert b"<script" not in base64.b64decode(content)


def test_counts_with_intervals(cli, tmp_path):
    model = forest("count", loss="poisson", exposure="years", interval=0.8)
    rows = ROWS.assign(y=np.exp(SIGNAL / 5).round(), years=2, w=ROWS.index % 3)
    page = report(cli, tmp_path, model.save(tmp_path / "m"), rows, "--weight", "w", "--by", "seen")
    assert "deviance" in page.rows
    assert "The 80.0% intervals hold" in page.text
    assert "proportional to years" in page.text


def test_prices_get_errors_in_per_cent_and_coverage_by_segment(cli, tmp_path):
    model, rows = forest("count", loss="poisson", interval=0.6), ROWS.assign(y=np.exp(SIGNAL / 5))
    page = report(cli, tmp_path, saved := model.save(tmp_path / "m"), rows, "--by", "job")
    shares = model.predict(ROWS) / rows.y - 1
    assert float(page.rows["median error"][0][:-1]) == pytest.approx(
        100 * shares.abs().median(), abs=0.2
    )
    assert page.rows[str(shares.abs().argmax() + 2)][2] == f"{shares[shares.abs().argmax()]:+.0%}"
    few = report(cli, tmp_path, saved, rows[:5], "--by", "job")
    assert few.rows["median error"][1] == "-"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    inside = rows.y.between(*model.predict_interval(ROWS).T)
    assert page.rows["cook"][-1] == f"{inside[rows.job == 'cook'].mean():.1%}"
    scores = json.loads(cli("evaluate", saved, tmp_path / "rows.csv", "--json").out)
    assert scores["coverage"] == pytest.approx(inside.mean())
    assert scores["interval_width"] == pytest.approx(np.diff(model.predict_interval(ROWS)).mean())


def test_a_boundary_model_and_mistakes(cli, example_models, tmp_path):
    moons = example_models / "moons"
    rows = ROWS[:60].assign(x=ROWS.noise, y=ROWS.income / 50 - 1)
    rows = rows.assign(moon=np.where(rows.y > 0, "upper", "lower"))
    assert "What shuffling a column adds" in report(cli, tmp_path, moons, rows).text
    given = moons, tmp_path / "rows.csv", "--out"
    assert "no column 'jb'" in cli("report", *given, tmp_path / "a.html", "--by", "jb").err
    assert "must end in .html" in cli("report", *given, tmp_path / "rows.csv").err
