"""Array types, and the decorators that compile loops over them."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

Function = TypeVar("Function", bound=Callable[..., Any])

_handing_over = threading.RLock()


class _Deferred:
    """A function that goes to numba when first called.

    numba takes over 100 MB and a second to load, and predicting with a forest never needs it.
    """

    def __init__(self, function: Any, decorate: Callable[[Any, Any], Any]) -> None:
        self._function, self._decorate = function, decorate
        self._compiled: Any = None

    def __call__(self, *args: Any, **named: Any) -> Any:
        return (self._compiled or self._hand_over())(*args, **named)

    def _hand_over(self) -> Any:
        import numba.extending

        with _handing_over:
            if self._compiled is None:
                # numba must find its own objects under the names that the function calls.
                module = self._function.__globals__
                for name in self._function.__code__.co_names:
                    if isinstance(module.get(name), _Deferred):
                        module[name] = module[name]._hand_over()
                self._compiled = self._decorate(numba, self._function)
        return self._compiled


def kernel(*, reorder: bool = False, inline: bool = False) -> Callable[[Function], Function]:
    """Compile a function of flat arrays, cached on disk and free of the GIL.

    `reorder` lets sums be vectorised, so their rounding then depends on the processor.
    `inline` is for the innermost helpers, whose call would cost more than their work.
    """
    flags = {"reassoc", "contract", "nsz", "arcp"} if reorder else False

    def compiled(numba: Any, function: Function) -> Any:
        options = {"fastmath": flags, "forceinline": inline, "error_model": "numpy"}
        return numba.njit(function, cache=True, nogil=True, **options)

    def deferred(function: Function) -> Function:
        return cast("Function", _Deferred(function, compiled))

    return deferred


def intrinsic(function: Callable[..., Any]) -> Any:
    """numba's `intrinsic`. Import what it needs of numba inside it, and not with its module."""
    return _Deferred(function, lambda numba, function: numba.extending.intrinsic(function))
