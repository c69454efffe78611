"""The pretrained encoders of text and photos, as a bundle's files hold them.

`encoder.onnx` has one input, (rows, tokens) int64 with no padding or (rows, 3, H, W) float32, and
one output, (rows, dimensions). Pooling is inside it. `encoder-tokenizer.json` is a file of the
`tokenizers` library that neither pads nor truncates. `encoder.json` says how to prepare the input.

A process loads each encoder once, however many models and versions carry it.
"""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from softwood.arrays import Floats
from softwood.errors import BundleError
from softwood.runtime import Graph, available_threads, chunks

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


def unit_length(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    scaled: Floats = vectors / np.maximum(lengths, np.float32(1e-12))
    return scaled


def content_hash(content: bytes) -> float:
    """52 bits, which a float holds exactly. It is above 0, so that its sign can carry a flag."""
    return float((int.from_bytes(hashlib.sha256(content).digest()[:7]) >> 4) + 1)


class PhotoEncoder:
    """May be called from several threads at once."""

    def __init__(self, config: PhotoConfig, graph: Graph) -> None:
        self.config, self._graph = config, graph

    def __call__(self, photo: Image.Image) -> Floats:
        """An RGB picture's vector, of length 1. One is work enough, so there are no batches."""
        vector: Floats = unit_length(self._graph(pixels(photo, self.config)[None])[0])[0]
        return vector


def pixels(photo: Image.Image, config: PhotoConfig) -> Floats:
    """The graph's input for one RGB picture: (3, H, W) float32."""
    if isinstance(config.resize, int):
        height, width = (config.resize * side // min(photo.size) for side in photo.size[::-1])
    else:
        height, width = config.resize
    rows, columns = config.crop
    top, left = (height - rows) // 2, (width - columns) // 2
    # Only the part that the crop keeps is resized: a thin strip would grow to gigabytes.
    box = (
        left * photo.width / width,
        top * photo.height / height,
        (left + columns) * photo.width / width,
        (top + rows) * photo.height / height,
    )
    cropped = photo.resize((columns, rows), Image.Resampling(config.resample), box)
    standard = (np.asarray(cropped) - np.array(config.mean)) / np.array(config.deviation)
    return np.ascontiguousarray(standard.transpose(2, 0, 1), np.float32)


_BATCH_TOKENS = 512  # Larger batches are no faster, and ONNX Runtime keeps the memory they took.
_CHARACTERS_A_TOKEN = 32  # Far above any real text, so that a huge one is not tokenised whole.


class Tokens(NamedTuple):
    ids: list[int]
    cut: bool
    """Whether the text went on past the encoder's length."""


class TextEncoder:
    """May be called from several threads at once."""

    def __init__(self, config: TextConfig, graph: Graph, tokenizer: bytes) -> None:
        from tokenizers import Tokenizer  # a model of a plain table never loads it

        self.config, self._graph = config, graph
        self.max_characters = config.max_tokens * _CHARACTERS_A_TOKEN
        loaded = Tokenizer.from_str(tokenizer.decode())
        # From version 1.0, only a compiled tokenizer encodes.
        self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded

    def __call__(self, texts: Sequence[str]) -> Floats:
        """(texts, dimensions) float32, each of length 1."""
        return self.embed([self.tokens(text) for text in texts])

    def tokens(self, text: str) -> Tokens:
        limit, closing = self.config.max_tokens, self.config.closing_tokens
        read = text[: self.max_characters]
        ids = self._tokenizer.encode(self.config.prefix + read).ids
        if len(ids) > limit:
            return Tokens(ids[: limit - closing] + ids[len(ids) - closing :], True)
        return Tokens(ids, len(read) < len(text))

    def embed(self, tokenised: Sequence[Tokens]) -> Floats:
        """Texts of one length go together, so that none is padded.

        That wastes no work, and a text's vector does not depend on the others in its batch.
        """
        by_length = defaultdict(list)
        for row, tokens in enumerate(tokenised):
            by_length[len(tokens.ids)].append(row)
        vectors = np.zeros((len(tokenised), self.config.dimensions), np.float32)
        by_length.pop(0, None)  # an empty text, where the tokenizer adds no special tokens
        for length, rows in by_length.items():
            for some in chunks(len(rows), max(1, _BATCH_TOKENS // length)):
                ids = np.array([tokenised[row].ids for row in rows[some]], np.int64)
                vectors[rows[some]] = self._graph(ids)[0]
        return unit_length(vectors)


class EncoderFiles(dict[str, bytes]):
    """An encoder's files by name, with the encoder once it is loaded. Get one from `shared`."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(files)
        self._loading = threading.Lock()
        self._encoder: TextEncoder | PhotoEncoder | None = None
        self.known: Mapping[float, Floats] = {}
        """By their cells' hashes, the vectors that retraining has kept from its last round."""

    def __reduce__(self) -> tuple[Any, ...]:
        return shared, (dict(self),)

    @cached_property
    def config(self) -> Config:
        try:
            return read_config(self[CONFIG])
        except (KeyError, ValueError):
            raise BundleError(f"the model's {CONFIG} is missing or damaged") from None

    @property
    def origin(self) -> dict[str, str | None]:
        return self.config.model_dump(include={"name", "revision", "licence"})

    def load(self, threads: int | None = None) -> TextEncoder | PhotoEncoder:
        """The encoder. The first call loads it, and so decides its number of threads."""
        with self._loading:
            if self._encoder is None:
                self._encoder = self._loaded(self.config, threads or available_threads())
            return self._encoder

    def _loaded(self, config: Config, threads: int) -> TextEncoder | PhotoEncoder:
        try:
            graph = Graph(self[GRAPH], threads)
            if isinstance(config, TextConfig):
                return TextEncoder(config, graph, self[TOKENIZER])
        except Exception as error:  # neither library has a narrower type for a bad file
            raise BundleError(f"the encoder {config.name} cannot be loaded: {error}") from None
        return PhotoEncoder(config, graph)


_in_use: WeakValueDictionary[tuple[tuple[str, bytes], ...], EncoderFiles] = WeakValueDictionary()
_sharing = threading.Lock()


def shared(files: Mapping[str, bytes]) -> EncoderFiles:
    """The one object that holds these contents. It lasts while any model uses it."""
    if isinstance(files, EncoderFiles):
        return files
    key = tuple((name, hashlib.sha256(files[name]).digest()) for name in sorted(files))
    with _sharing:
        return _in_use.setdefault(key, EncoderFiles(files))
