"""What the benchmarks of retraining share: a server with its log on, and rounds against it."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from click.testing import CliRunner

import softwood
from benchmarks.loop.log_cost import LOG_ON
from benchmarks.service import load
from softwood_training.cli.train import train
from softwood_training.retraining.plan import Request
from softwood_training.retraining.rounds import Retrainer

_PATCH = f"{LOG_ON}; os.environ['SOFTWOOD_POLL_SECONDS'] = '0.1'"


@dataclass(frozen=True)
class Loop:
    scratch: Path
    server: load.Running
    client: softwood.Client

    def train(self, name: str, rows: pd.DataFrame, *flags: object) -> Path:
        """A model that is not served yet. The target is the last column."""
        rows.to_csv(file := self.scratch / f"{name}.csv", index=False)
        arguments = [file, "--target", rows.columns[-1], "--out", self.scratch / name, *flags]
        CliRunner().invoke(train, list(map(str, arguments)), catch_exceptions=False)
        return self.scratch / name

    def serve(self, model: Path, name: str) -> Path:
        copy = Path(shutil.copytree(model, self.scratch / "copy"))
        folder = copy.rename(self.scratch / "models" / name)
        wait(lambda: name in [each["name"] for each in self.client.models()])
        return folder

    def retrainer(
        self, folder: Path, report: Callable[[str], None] = lambda _: None, **flags: object
    ) -> Retrainer:
        return Retrainer(Request(folder=folder, **flags), self.client, report, report)

    def take_up(self, folder: Path) -> None:
        """Wait until the server answers with the version that is to serve."""
        number = int(softwood.versions.locate(folder).name)
        wait(lambda: self.client.describe(folder.name)["version"] == number)


@contextmanager
def loop() -> Iterator[Loop]:
    with tempfile.TemporaryDirectory() as scratch:
        models = Path(scratch, "models")
        shutil.copytree(Path(__file__).parents[2] / "models/moons", models / load.NAME)
        patch = f"{_PATCH}; {with_state(Path(scratch, 'state.db'))}"
        with load.softwood(models, patch) as server, softwood.Client(server.url) as client:
            yield Loop(Path(scratch), server, client)


def with_state(file: Path) -> str:
    """A patch for `load.softwood`, which keeps the store in this file."""
    return f"import sys; sys.argv += ['--state', {str(file)!r}]"


def wait(check: Callable[[], object], seconds: float = 240) -> None:
    deadline = time.monotonic() + seconds
    while not check():
        if time.monotonic() > deadline:
            raise SystemExit("the server did not get there in time")
        time.sleep(0.05)
