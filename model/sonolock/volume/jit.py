"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN keeps its meaning: it marks "no data".
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
}


def kernel(*signatures: str) -> Callable[[F], F]:
    """Compile at import for these signatures, so that no volume ever waits for the compiler."""

    def compile_now(function: F) -> F:
        try:
            return cast(F, numba.njit(list(signatures), cache=True, **_OPTIONS)(function))
        except RuntimeError:  # neither the package's folder nor the user's cache can be written
            return cast(F, numba.njit(list(signatures), **_OPTIONS)(function))

    return compile_now


def inlined(function: F) -> F:
    """Mark a helper that becomes part of each kernel that calls it.

    Keep it in the kernel's own file: the cache notices a change only there.
    """
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))
