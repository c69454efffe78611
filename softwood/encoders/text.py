"""Texts to vectors."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softwood.arrays import Floats
from softwood.encoders.config import TextConfig
from softwood.encoders.vectors import unit_length
from softwood.runtime.graph import Graph, chunks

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
