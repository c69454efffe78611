"""Array types, and the decorators that compile loops over arrays with numba."""

import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numba.extending
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

Function = TypeVar("Function", bound=Callable[..., Any])

_checksums: dict[str, int] = {}
"""By name, for each module that has defined a kernel or an intrinsic."""


def kernel(*, reorder: bool = False, inline: bool = False) -> Callable[[Function], Function]:
    """Compile a function of flat arrays on its first call. It is cached, and releases the GIL.

    `reorder` lets sums be vectorised, so their rounding then depends on the processor.
    `inline` is for the innermost helpers, whose call would cost more than their work.
    """
    flags = {"reassoc", "contract", "nsz", "arcp"} if reorder else False
    options: Any = {"fastmath": flags, "forceinline": inline, "error_model": "numpy", "nogil": True}

    def decorate(function: Function) -> Function:
        # numba names its cache files after the function, and renews them when the function's own
        # file changes. The checksum also renews them when a kernel that it calls has changed.
        function.__qualname__ += f"_{_source_checksum(function):08x}"
        try:
            return cast("Function", numba.njit(function, cache=True, **options))
        except RuntimeError:  # a read-only install with no home folder has nowhere to cache
            return cast("Function", numba.njit(function, **options))

    return decorate


def intrinsic(function: Callable[..., Any]) -> Any:
    """numba's `intrinsic`, for which a change also renews the cache of the kernels that use it."""
    _source_checksum(function)
    return numba.extending.intrinsic(function)


def _source_checksum(function: Callable[..., Any]) -> int:
    """A checksum of the function's module, and of the modules of kernels that it imports from."""
    if function.__module__ not in _checksums:
        imported = {
            each.__name__ if inspect.ismodule(each) else getattr(each, "__module__", None)
            for each in function.__globals__.values()
        }
        others = sorted(checksum for name, checksum in _checksums.items() if name in imported)
        source = Path(inspect.getfile(function)).read_bytes()
        _checksums[function.__module__] = zlib.crc32(source + str(others).encode())
    return _checksums[function.__module__]


@intrinsic
def release_fence(typing_context: Any) -> Any:
    """Other threads see a kernel's writes before this no later than those after it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("release")

    return numba.types.void(), generate
