"""`softwood plot`."""

from pathlib import Path
from typing import Any, get_args

import click

from softwood import load
from softwood.cli.options import options_from
from softwood.cli.reading import PATH, note, taken
from softwood.errors import SettingError
from softwood.files.options import FileOptions
from softwood_training import require_extra
from softwood_training.plots.request import Picture, Request


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.argument("picture", metavar="PICTURE", type=click.Choice(get_args(Picture)))
@click.argument("data", required=False, type=PATH)
@click.option("--out", required=True, type=PATH, help="The .png or .svg file to write.")
@click.option("--row", type=click.IntRange(min=1), default=1, help="The row of DATA, from 1.")
@click.option("--target", help="The class or regression target to explain.")
@click.option("--tree", type=int, help="The tree to draw, from 0.")
@options_from(FileOptions)
def plot(path: Path, picture: Picture, data: Path | None, out: Path, **flags: Any) -> None:
    """Draw a PICTURE of MODEL. Those marked * need DATA, and most others can use it.

    \b
    Forests:
      path*       a row's path through the summary tree
      waterfall*  how each column moves one row's answer
      pixels*     the same for an image, pixel by pixel
      tree        the summary tree, or with --tree* one of the forest's own
      importance  how much each column or pixel matters
      wavelets    error against the number of wavelets kept
    Boundary models:
      tree        a tree with each node's example, and a row's path lit up
      path*       the examples on a row's way down
      embedding   the embedding, flattened by t-SNE
      learning*   two columns: the tree before and after learning the embedding
    Models of two numeric columns:
      surface     the prediction everywhere in their plane
    """
    require_extra("softwood plot")
    if out.suffix.lower() not in (".png", ".svg"):
        raise SettingError(f"--out must end in .png or .svg, which {out} does not")
    options = taken(FileOptions, flags)
    request = Request(picture, load(path), data, options, note, **flags)
    from softwood_training.plots.drawing import draw

    draw(request, out)
    click.echo(f"Saved {out}")
