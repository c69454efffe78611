"""`softwood retrain`."""

import re
import signal
import sys
from typing import Any

import click

from softwood.cli.compare import comparing_options
from softwood.cli.options import PATH, NumberRange, given, note, options_from, taken
from softwood.client import Client
from softwood.data.files.options import FileOptions
from softwood.errors import quoted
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
@click.option(
    "--after",
    type=click.IntRange(min=1),
    metavar="ROWS",
    help="Stay running, and make a round whenever this many outcomes or lessons have come.",
)
@click.option(
    "--half-life",
    type=NumberRange(min=1),
    metavar="ROWS",
    help="A row weighs half as much once this many have followed it; inf for no forgetting. By "
    "default it is chosen on the newest rows.",
)
@click.option("--holdout", type=PATH, help="Judge on this file, and not on the newest rows.")
@click.option("--stage", "stage_only", is_flag=True, help="Judge, but promote nothing.")
@click.option("--without-original-data", is_flag=True, help="Train on lessons and outcomes alone.")
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    help="How many of retraining's own versions to keep, beside the last two that served.",
)
@click.option("--validation", type=PATH, help="In place of the recipe's validation file.")
@click.option("--weight", help="In place of the recipe's column of row weights.")
@click.option("--group", help="In place of the recipe's column of groups.")
@click.option("--time", help="In place of the recipe's column of times.")
@comparing_options
@options_from(ForestSettings, BoundarySettings)
def retrain(
    url: str, key: str | None, every: float | None, after: int | None, **flags: Any
) -> None:
    """Train MODEL's next version on its lessons and outcomes, and promote it if it is no worse.

    MODEL is the model's folder. It is trained by the recipe of the version that serves, but for the
    flags given here. DATA takes the place of the files that the recipe names.
    """
    require_extra("softwood retrain")
    from softwood_training.retraining.plan import Request
    from softwood_training.retraining.rounds import Retrainer
    from softwood_training.running.ranks import require_one_process

    require_one_process("softwood retrain")
    options = taken(FileOptions, flags)
    roles = given({role: flags.pop(role) for role in ("weight", "group", "time")})
    own = {name: flags.pop(name) for name in Request.__dataclass_fields__ if name in flags}
    request = Request(**own, options=options, roles=roles, settings=given(flags))
    with Client(url, key) as client:
        retrainer = Retrainer(request, client, click.echo, note)
        if every is None and after is None:
            retrainer.run()
        else:
            # As a container's first process, it would otherwise ignore the signal.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            retrainer.repeat(every, after)
