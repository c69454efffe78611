"""The `softwood` command."""

import gc
import sys
from importlib.metadata import entry_points
from typing import Any

import click

from softwood.cli.output import checked_output
from softwood.errors import SoftwoodError


class Commands(click.Group):
    """Finds commands by entry point, so that the core imports neither training nor the service."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group="softwood.commands").names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry in entry_points(group="softwood.commands", name=cmd_name):
            command: click.Command = entry.load()
            return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        with checked_output():
            return super().invoke(ctx)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="softwood")
def softwood() -> None:
    """Train, serve, explain and teach soft decision forests and boundary trees."""


def main() -> None:
    # At Python's default of 700, collections take a sixth of the time that imports do.
    gc.set_threshold(20_000)
    try:
        softwood(prog_name="softwood")
    except SoftwoodError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
