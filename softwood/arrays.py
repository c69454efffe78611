"""Array types, and the decorator that compiles a loop over them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*, reorder: bool = False) -> Callable[[Function], Function]:
    """Compile a function of flat arrays, cached on disk and free of the GIL.

    `reorder` lets sums be vectorised, so their rounding then depends on the processor.
    """
    flags = {"reassoc", "contract", "nsz", "arcp"} if reorder else False
    compiler = numba.njit(cache=True, nogil=True, fastmath=flags, error_model="numpy")
    return cast("Callable[[Function], Function]", compiler)
