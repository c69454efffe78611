"""What a model takes in, and the way between users' rows and values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.columns import SEVERAL_ZONES, UNSEEN, Column, ImageShape
from softwood.data.cells import Cell
from softwood.data.codecs import UNREADABLE, Codec, codec_for
from softwood.data.frames import is_frame
from softwood.data.images import MAX_PIXELS, Picture
from softwood.data.rows import Bounds, RowParser
from softwood.errors import RowWarning, SettingError, quoted, warn

Row = dict[str, Cell] | list[Any]

UNSEEN_TEXT = "(unseen category)"
ENCODER_FILES = "encoder"
"""A bundle's files whose names begin with this belong to its schema."""


@dataclass(frozen=True)
class Schema:
    """A table's columns, or an image's shape. Each has a codec, which knows its type.

    *Values* are rows in compact form, checked but not yet made into features. A table's are
    (rows, width) float64, with NaN for a gap: one slot for most columns, and several for text or
    a photo. An image's are its pixels, (rows, H * W * C) float32.
    """

    columns: tuple[Column, ...] = ()
    image: ImageShape | None = None
    files: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    """The encoders of text and photos, by file name."""
    order: tuple[str, ...] = ()
    """The order of `names`, where an earlier version of the model has set it."""
    reference: str | None = None
    """A further column that rows may have, which says whom or what each is about."""

    @cached_property
    def positions(self) -> list[int]:
        """The place in `columns` of each of `names`. Values and features follow `columns`."""
        ranks = {name: at for at, name in enumerate(self.order)}
        names = [column.name for column in self.columns]
        return sorted(range(len(names)), key=lambda at: ranks.get(names[at], len(ranks)))

    @cached_property
    def names(self) -> list[str]:
        """The columns' names as users know them: in the order that an array row gives them."""
        return [self.columns[at].name for at in self.positions]

    @cached_property
    def codecs(self) -> tuple[Codec, ...]:
        """One for each column, or the one for an image."""
        if self.image:
            return (Picture(self.image),)
        return tuple(codec_for(column, self.files) for column in self.columns)

    @cached_property
    def slots(self) -> tuple[slice, ...]:
        """Where each codec's values are in a row."""
        ends = accumulate((codec.slots for codec in self.codecs), initial=0)
        return tuple(slice(*each) for each in pairwise(ends))

    @cached_property
    def width(self) -> int:
        return sum(codec.slots for codec in self.codecs)

    @cached_property
    def identity(self) -> Ints:
        """The slots that say whether two rows are the same row: a hash, and not its vector."""
        kept = np.ones(self.width, dtype=bool)
        for codec, slot in zip(self.codecs, self.slots, strict=True):
            kept[slot.start + 1 : slot.stop] = not codec.encoded
        return np.flatnonzero(kept)

    @cached_property
    def category_slots(self) -> list[int]:
        pairs = zip(self.codecs, self.slots, strict=True)
        return [slot.start for codec, slot in pairs if codec.column.type == "category"]

    @cached_property
    def encoded(self) -> bool:
        """Whether a column has an encoder, so that parsing is slow and `rows` leaves it None."""
        return any(codec.encoded for codec in self.codecs)

    @cached_property
    def pictures(self) -> bool:
        """Whether a row is a picture, of pixels or for an encoder, and has no named cells."""
        return any(codec.bare for codec in self.codecs)

    @property
    def part_shape(self) -> tuple[int, ...]:
        """The *parts* of a row are what attributions are given to: (columns,) or (H, W)."""
        return self.image.shape[:2] if self.image else (len(self.columns),)

    @cached_property
    def parts(self) -> Ints:
        """(width,): the part that each slot belongs to."""
        if self.image:
            return np.arange(self.width) // self.image.channels
        return np.repeat(np.arange(len(self.columns)), [codec.slots for codec in self.codecs])

    def with_columns(self, columns: Iterable[Column]) -> "Schema":
        return replace(self, columns=tuple(columns))

    def in_time_zone(self, zone: str) -> "Schema":
        """A copy in which dates of an unknown time zone have this one. Raises SettingError."""
        for column in self.columns:
            if column.zone not in (None, SEVERAL_ZONES, zone):
                raise SettingError(
                    f"the model's column {quoted(column.name)} is in the time zone {column.zone}, "
                    f"not {zone}; leave out --time-zone, and give other times with their offsets"
                )
        return self.with_columns(
            column.model_copy(update={"zone": zone}) if column.type == "date" else column
            for column in self.columns
        )

    def by_column(self, values: Floats) -> Iterator[tuple[Codec, Floats]]:
        """Each codec with its values: (rows,) for one slot, and otherwise (rows, slots)."""
        for codec, slot in zip(self.codecs, self.slots, strict=True):
            yield codec, values[:, slot if codec.slots > 1 or codec.bare else slot.start]

    def parse(self, rows: Any, max_pixels: int = MAX_PIXELS) -> Floats:
        """Values from rows. Raises DataError, naming the row and column at fault."""
        if self.pictures:
            return self.codecs[0].read_column(rows, max_pixels)
        return self._parser(rows, max_pixels)

    def cells(self, rows: Any) -> Sequence[Any]:
        """A table's rows as they were written, in a list or an array for each column."""
        return self._parser.columns(rows)

    def parse_and_warn(self, rows: Any) -> Floats:
        """`parse`, with one Python warning if there are strange values."""
        values = self.parse(rows)
        if not self.bounds.hold(values):
            warn(self.warnings(values, rows))
        return values

    def warnings(self, values: Floats, rows: Any = None) -> list[RowWarning]:
        """The values that training saw nothing like. With `rows`, they are quoted as written."""
        if self.bounds.hold(values):
            return []
        if rows is None or self.pictures:
            return self.bounds.warnings(values, lambda row, at: None)
        if isinstance(rows, list | tuple):
            cells = self._parser.cells_if_any
            return self.bounds.warnings(values, lambda row, at: cells(rows[row])[at])
        columns = cache(lambda: self.cells(rows))
        return self.bounds.warnings(values, lambda row, at: columns()[at][row])

    def rows(self, values: Floats, unseen: str | None = None) -> list[Row]:
        """Rows from values, fit for JSON: objects keyed by column, or nested lists of pixels.

        `unseen` is written for a category that training never saw.
        """
        return self._keyed(self._written(values, unseen))

    def rewritten(self, rows: Sequence[Any]) -> list[Any]:
        """Users' rows, keyed by column and in the form that trains with the same meaning.

        They may be from another version of the model: a cell that is absent or unreadable is None.
        """
        return self._each_cell(rows, [codec.rewrite for codec in self.codecs])

    def shown(self, rows: Any) -> list[Any]:
        """`rewritten`, but with text cut to a readable length and photos as thumbnails."""
        if is_frame(rows) or isinstance(rows, Mapping):
            columns = self._parser.columns(rows)
            rows = columns[0] if self.pictures else list(zip(*columns, strict=True))
        return self._each_cell(rows, [codec.shown for codec in self.codecs])

    @cached_property
    def part_names(self) -> list[str]:
        if self.image:
            return [f"pixel{list(at)}" for at in np.ndindex(self.part_shape)]
        return [column.name for column in self.columns]

    def part_cells(self, values: Floats) -> list[list[Cell]]:
        """(rows, parts): what an explanation says is there. Text and photos are "", or None."""
        if self.image:
            return list(values.reshape(len(values), -1, self.image.channels).mean(axis=2).tolist())
        columns = self._written(values, UNSEEN_TEXT)
        for at, (codec, some) in enumerate(self.by_column(values)):
            if codec.encoded:
                columns[at] = [None if gap else "" for gap in np.isnan(some[:, 0])]
        return list(map(list, zip(*columns, strict=True)))

    def typical(self) -> Floats:
        """The values of an unremarkable row, (width,): medians and modes, or a blank picture."""
        return np.concatenate([codec.typical() for codec in self.codecs])

    @cached_property
    def stand_ins(self) -> dict[int, list[float]]:
        """By the slot of each column that was never missing, values that a gap there may hide."""
        pairs = zip(self.codecs, self.slots, strict=True)
        return {slot.start: codec.stand_ins() for codec, slot in pairs if codec.suspects_gaps()}

    def describe(self) -> dict[str, Any]:
        """The keys `columns`, `image` and `reference` of a model's description."""
        described = [codec.describe() for codec in self.codecs]
        if self.image:
            return {"columns": [], "image": described[0], "reference": None}
        columns = [described[at] for at in self.positions]
        return {"columns": columns, "image": None, "reference": self.reference}

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds(self.codecs, self.slots)

    @cached_property
    def _parser(self) -> RowParser:
        return RowParser(self.codecs, self.slots, self.positions)

    def _written(self, values: Floats, unseen: str | None) -> list[list[Any]]:
        columns = []
        for codec, some in self.by_column(values):
            columns.append(cells := codec.write_column(some))
            if unseen is not None and codec.column.categories:
                for row in np.flatnonzero(some <= UNSEEN):
                    cells[row] = unseen
        return columns

    def _keyed(self, columns: Sequence[list[Any]]) -> list[Any]:
        if self.pictures:
            return columns[0]
        names, rows = self.names, zip(*(columns[at] for at in self.positions), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _each_cell(self, rows: Sequence[Any], changes: Sequence[Any]) -> list[Any]:
        columns: list[list[Any]] = [[None] * len(rows) for _ in changes]
        for at, row in enumerate(rows):
            cells = [row] if self.pictures else self._parser.cells_if_any(row)
            for column, change, cell in zip(columns, changes, cells, strict=True):
                with suppress(*UNREADABLE):
                    column[at] = change(cell)
        return self._keyed(columns)

    def __reduce__(self) -> tuple[Any, ...]:
        # Codecs may hold an encoder's session, and scikit-learn pickles fitted estimators.
        return Schema, (self.columns, self.image, self.files, self.order, self.reference)
