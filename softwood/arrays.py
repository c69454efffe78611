"""Array types, and the decorators that compile loops over them."""

import threading
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

Function = TypeVar("Function", bound=Callable[..., Any])

_handing_over = threading.RLock()


class _Deferred:
    """A function that goes to numba when first called, from Python or from another kernel.

    numba doubles a server's memory and its time to start (docs/benchmarks/serving.md), and
    predicting with an untaught model seldom needs it.
    """

    def __init__(self, function: Any, decorate: Callable[[Any, Any], Any]) -> None:
        self.__wrapped__, self._decorate = function, decorate
        self._compiled: Any = None

    def __call__(self, *args: Any, **named: Any) -> Any:
        return (self._compiled or self.compiled())(*args, **named)

    def compiled(self) -> Any:
        import numba.extending

        with _handing_over:
            if self._compiled is None:
                # numba must find its own objects under the names that the function calls, so it
                # gets a copy of the function, with globals of its own.
                function = self.__wrapped__
                names = dict(function.__globals__)
                for name in function.__code__.co_names:
                    if isinstance(names.get(name), _Deferred):
                        names[name] = names[name].compiled()
                copy = FunctionType(function.__code__, names)
                copy.__qualname__ += _edition(Path(function.__code__.co_filename).parent)
                self._compiled = self._decorate(numba, copy)
        return self._compiled


@cache
def _edition(folder: Path) -> str:
    """Names a folder's kernels in numba's cache, which itself misses a change in another file."""
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return f"_{zlib.crc32(b''.join(each for each in sources if b'@kernel' in each)):08x}"


def kernels_edition() -> str:
    """Changes with the source of any of the core's kernels."""
    return "".join(_edition(Path(__file__).with_name(name)) for name in ("boundary", "lessons"))


def kernel(*, reorder: bool = False, inline: bool = False) -> Callable[[Function], Function]:
    """Compile a function of flat arrays, cached on disk and free of the GIL.

    `reorder` lets sums be vectorised, so their rounding then depends on the processor.
    `inline` is for the innermost helpers, whose call would cost more than their work.
    """
    flags = {"reassoc", "contract", "nsz", "arcp"} if reorder else False

    def compiled(numba: Any, function: Function) -> Any:
        options = {"fastmath": flags, "forceinline": inline, "error_model": "numpy", "nogil": True}
        try:
            return numba.njit(function, cache=True, **options)
        except RuntimeError:  # a read-only install with no home folder has nowhere to cache
            return numba.njit(function, **options)

    def deferred(function: Function) -> Function:
        return cast("Function", _Deferred(function, compiled))

    return deferred


def intrinsic(function: Callable[..., Any]) -> Any:
    """numba's `intrinsic`. Import what it needs of numba inside it, and not with its module."""
    return _Deferred(function, lambda numba, function: numba.extending.intrinsic(function))


@intrinsic
def release_fence(typing_context: Any) -> Any:
    """Other threads see a kernel's writes before this no later than those after it."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("release")

    return types.void(), generate
