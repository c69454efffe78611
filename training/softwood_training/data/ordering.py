"""Categories that a user puts in order, from lowest to highest."""

import csv
from collections.abc import Iterable

from softwood.columns import Column
from softwood.data.cells import text_of
from softwood.data.codecs.category import Category
from softwood.errors import SettingError, quoted


def parsed_order(text: str) -> tuple[str, list[str]]:
    """The column and the categories of `--ordered COL=LOW,...,HIGH`, quoted as in a CSV file."""
    name, _, listed = text.partition("=")
    if not listed:
        raise SettingError(f"--ordered needs COL=LOW,...,HIGH, not {quoted(text)}")
    return name.strip(), next(csv.reader([" ".join(listed.splitlines())], skipinitialspace=True))


def put_in_order(column: Column, order: Iterable[object]) -> Column:
    """The column with these categories, which must include all that it has."""
    name, categories = quoted(column.name), tuple(map(text_of, order))
    if len(categories) < 2 or len(set(categories) - {""}) < len(categories):
        raise SettingError(f"the order of {name} must list two or more categories, each once")
    missing = tuple(each for each in column.missing if each not in categories)
    changes = {"categories": categories, "missing": missing, "in_order": True}
    codec = Category(column.model_copy(update=changes), {})
    if unlisted := [each for each in column.categories if codec.read(each) < 0]:
        others = f" and {len(unlisted) - 1:,} more" if unlisted[1:] else ""
        raise SettingError(f"the order of {name} lacks its category {quoted(unlisted[0])}{others}")
    return codec.column
