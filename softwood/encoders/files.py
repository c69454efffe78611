"""One copy of each encoder in a process, however many models and versions carry it."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from softwood.encoders.config import CONFIG, GRAPH, TOKENIZER, Config, TextConfig, read_config
from softwood.encoders.photo import PhotoEncoder
from softwood.encoders.text import TextEncoder
from softwood.errors import BundleError
from softwood.runtime.graph import Graph
from softwood.runtime.threads import available_threads


class EncoderFiles(Mapping[str, bytes]):
    """An encoder's files by name, with the encoder once it is loaded. Get one from `shared`."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = dict(files)
        self._loading = threading.Lock()
        self._encoder: TextEncoder | PhotoEncoder | None = None

    def __getitem__(self, name: str) -> bytes:
        return self._files[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __reduce__(self) -> tuple[Any, ...]:
        return shared, (self._files,)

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
