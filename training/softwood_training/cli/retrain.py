"""`softwood retrain`."""

import re
import signal
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

from softwood.cli.compare import comparing_options
from softwood.cli.options import PATH, given, note, options_from, taken
from softwood.client import Client
from softwood.data.files.options import FileOptions
from softwood.errors import SoftwoodError, quoted
from softwood_training import require_extra
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.forest.settings import ForestSettings

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,4}(?:\.\d+)?) ?([smhd])", text.strip())
    if not match or not float(match[1]):
        raise click.BadParameter(f"give a time such as 30m, 6h or 1d, not {quoted(text)}")
    return float(match[1]) * _UNITS[match[2]]


@click.command()
@click.argument("folder", metavar="MODEL", type=PATH)
@click.argument("data", nargs=-1, type=PATH)
@click.option("--from", "url", required=True, metavar="URL", help="The server that was taught.")
@click.option("--every", callback=_seconds, metavar="TIME", help="Repeat this often, such as 6h.")
@click.option("--holdout", type=PATH, help="Compare on this file, and train on every lesson.")
@click.option("--stage", "stage_only", is_flag=True, help="Compare, but promote nothing.")
@comparing_options
@options_from(ForestSettings, BoundarySettings)
def retrain(url: str, key: str | None, every: float | None, **flags: Any) -> None:
    """Train MODEL's next version on DATA and its lessons, and promote it unless it is worse.

    MODEL is the model's folder, and DATA what it was trained on. It is trained with the settings
    of the version that serves, but for those given here.
    """
    require_extra("softwood retrain")
    from softwood_training.retrain import Retraining
    from softwood_training.running.ranks import require_one_process

    require_one_process("softwood retrain")
    named = {key: flags.pop(key) for key in ("folder", "data", "holdout", "slack", "stage_only")}
    options = taken(FileOptions, flags)
    with Client(url, key) as client:
        retraining = Retraining(
            **named,
            client=client,
            options=options,
            changed=given(flags),
            report=click.echo,
            note=note,
        )
        if every is None:
            retraining.run()
        else:
            _repeat(retraining.run, every)


def _repeat(run: Callable[[], object], seconds: float) -> None:
    """Until stopped. A round that fails, as while the server is down, does not end the others."""
    # As a container's first process, it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    while True:
        started = time.monotonic()
        click.echo(f"Retraining at {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC.")
        try:
            run()
        except (SoftwoodError, OSError) as error:
            note(f"Error: {error}")
        time.sleep(max(seconds - (time.monotonic() - started), 0))
