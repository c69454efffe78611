"""Fixtures for every suite, and the option that turns a skip into a failure."""

import gc
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from softwood.cli import main
from softwood_training import settings

ROOT = Path(__file__).parent.parent
gc.set_threshold(50_000)  # torch and its kin make a full collection slow

# An estimator with no seed would differ in each run. The `unseeded` fixture lets it.
_RANDOM_SEED, settings.random_seed = settings.random_seed, lambda: 0


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any test that would be skipped")


def pytest_collection_modifyitems(items):
    # Training first and the core's short tests last, so that the workers end together.
    items.sort(key=lambda item: item.path.relative_to(ROOT).parts[1], reverse=True)


def pytest_make_parametrize_id(val, argname):
    # Every worker must give a test the same name, and a packed file holds the time of its making.
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unskipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unskipped((yield), collector.config)


def _unskipped(report, config):
    if report.skipped and config.getoption("--no-skips") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, monkeypatch):
    """Run the `softwood` command in this process. An exception that escapes fails the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["softwood", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        sys.stdout.flush()
        return Ran(stopped.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def unseeded(monkeypatch):
    monkeypatch.setattr("softwood_training.estimators.random_seed", _RANDOM_SEED)


@pytest.fixture(scope="session")
def example_models():
    """The folder of example bundles. Tests only read it."""
    return ROOT / "models"


@pytest.fixture
def penguins_csv(tmp_path):
    return Path(shutil.copy(ROOT / "models/penguins.csv", tmp_path))
