"""What a model takes in, as the manifest records it: a table's columns or an image's shape."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

UNSEEN = -1.0
"""A category that training never saw has this value, less a fraction that is a hash of its text.

So every such value is negative, and truncates to -1. A missing cell is NaN.
"""
SEVERAL_ZONES = "local"
"""What format 2 recorded for dates that had several offsets from UTC. Their zone is not known."""


class ManifestPart(BaseModel):
    """Checked when read, and never changed."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Encoding(ManifestPart):
    """How one column becomes features, in the order of these fields.

    A feature is `(raw - centre) * scale`. A missing number or date, and an unseen category's
    scores, sit at the centre.
    """

    verbatim: bool = False
    """Numbers: the only feature is the number itself, as ready-made vectors need."""
    ramps: tuple[tuple[float, float], ...] = ()
    """Numbers and dates: 0 up to the first bound, 1 from the second, and linear between.
    A wide ramp is the clipped number, a row of them is bins, and a narrow one is a step."""
    periods: tuple[float, ...] = ()
    """Dates: a sine and a cosine for each period, in seconds."""
    levels: int = 0
    """Categories: an indicator for each of this many of the commonest."""
    scores: tuple[tuple[float, ...], ...] = ()
    """Categories: (categories, width) numbers to look up, for very many or ordered ones."""
    vector: int = 0
    """Text and photos: this many of the encoder's numbers."""
    flag_missing: bool = False
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    @property
    def width(self) -> int:
        if self.verbatim:
            return 1
        scores = len(self.scores[0]) if self.scores else 0
        measured = len(self.ramps) + 2 * len(self.periods) + self.vector
        return measured + self.levels + scores + self.flag_missing


class Column(ManifestPart):
    """One column of a table, as training read it."""

    name: str
    type: str
    """A key of `softwood.data.codecs.CODECS`."""
    categories: tuple[str, ...] = ()
    """Commonest first. A category's value is its position here."""
    in_order: bool = False
    """Whether the categories go from lowest to highest instead, as the user ordered them."""
    missing: tuple[str, ...] = ()
    """The markers that meant "missing" in training."""
    decimal: Literal[".", ","] = "."
    thousands: bool = False
    """Whether training's numbers had commas between their thousands."""
    whole: bool = False
    """Whether training's numbers were all whole."""
    date_format: str | None = None
    """How training's dates were written, for `strptime`. ISO 8601 is always understood."""
    zone: str | None = None
    """Dates: the time zone or offset of the column's clock, if it is known."""
    encoder: str | None = None
    """Text and photos: the bundle's file that describes the encoder."""
    dimensions: int = 0
    """Text and photos: the length of the encoder's vectors."""
    typical: float = 0.0
    """The median, or the value of the commonest of categories that have no order."""
    low: float | None = None
    high: float | None = None
    count: int = 0
    """How many training values the range is from; 0 if that is not known."""
    spread: tuple[float, float] | None = None
    """The 5th and 95th percentiles."""
    gaps: bool | None = None
    """Whether training had a missing cell here. Formats 1 and 2 did not record it."""
    repeated: bool = False
    """Whether the training file had several columns of this name."""
    encoding: Encoding = Encoding()

    @property
    def never_missing(self) -> bool:
        """Whether the model has not learned what a gap in this column means."""
        if self.gaps is not None:
            return not self.gaps
        encoding = self.encoding
        return bool(encoding.width) and not (encoding.flag_missing or encoding.verbatim)


class ImageShape(ManifestPart):
    """The pictures that an image model takes. A feature is `(pixel - centre) * scale`."""

    height: int
    width: int
    channels: int
    low: float
    """The pixel value of black; a PNG or JPEG file is scaled to `low` and `high`."""
    high: float
    background: float = 0.0
    """The commonest pixel value: it shows through transparency and stands in for a gap."""
    resize: Literal["bilinear"] = "bilinear"
    """A file of another size is stretched to `height` and `width` with this filter."""
    centre: float = 0.0
    scale: float = 1.0

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def shape(self) -> tuple[int, ...]:
        """(H, W) for grey pictures, and otherwise (H, W, C)."""
        grey = (self.height, self.width)
        return grey if self.channels == 1 else (*grey, self.channels)
