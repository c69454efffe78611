"""One codec for each type of column. To add a type, write its module and name it here."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name

from softwood.columns import Column
from softwood.data.codecs.base import Codec
from softwood.errors import BundleError, quoted

# By name, so that a model without text or photos never imports what their encoders need.
CODECS = {
    "number": "quantities:Number",
    "flag": "quantities:Flag",
    "category": "category:Category",
    "date": "quantities:Date",
    "duration": "quantities:Duration",
    "text": "embedded:Text",
    "photo": "embedded:Photo",
}
_resolved = cache(resolve_name)


def codec_for(column: Column, files: Mapping[str, bytes] | None = None) -> Codec:
    """`files` are the bundle's encoder files, which only text and photos need."""
    if column.type not in CODECS:
        name, kind = quoted(column.name), quoted(column.type)
        raise BundleError(f"the column {name} has the unknown type {kind}: upgrade softwood")
    codec: Codec = _resolved(f"{__name__}.{CODECS[column.type]}")(column, files or {})
    return codec
