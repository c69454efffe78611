"""An encoder's files in a bundle, and `encoder.json`, which says how to feed it.

`encoder.onnx` has one input, (rows, tokens) int64 with no padding or (rows, 3, H, W) float32, and
one output, (rows, dimensions). Pooling is inside it. `encoder-tokenizer.json` is a file of the
`tokenizers` library that neither pads nor truncates.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

CONFIG = "encoder.json"
GRAPH = "encoder.onnx"
TOKENIZER = "encoder-tokenizer.json"

EncoderKind = Literal["text", "photo"]


class Origin(BaseModel):
    """Where an encoder came from."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    revision: str | None = None
    """The commit on Hugging Face. A folder has none."""
    licence: str | None = None
    """As the model's card gives it."""


class TextConfig(Origin):
    kind: Literal["text"] = "text"
    dimensions: int
    bits: Literal[8, 32] = 32
    """The size of the weights."""
    max_tokens: int
    """With the special tokens and the prefix."""
    closing_tokens: int
    """How many special tokens end a text, and so stay when it is cut."""
    prefix: str = ""


class PhotoConfig(Origin):
    """A photo is resized, cropped about its centre, and then `(pixel - mean) / deviation`."""

    kind: Literal["photo"] = "photo"
    dimensions: int
    resize: int | tuple[int, int]
    """The length of the shorter side, or a height and a width to stretch to."""
    resample: int
    """One of Pillow's filters."""
    crop: tuple[int, int]
    """The graph's height and width."""
    mean: tuple[float, float, float]
    """For pixels from 0 to 255."""
    deviation: tuple[float, float, float]


Config = TextConfig | PhotoConfig
read_config = TypeAdapter[Config](Annotated[Config, Field(discriminator="kind")]).validate_json
