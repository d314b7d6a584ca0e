"""Compile a function once, whatever the number of threads, and keep it on disk."""

import hashlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def once(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keep each result for good, and compute it in one thread only.

    Compiled code refers to these results by address. With `functools.cache` two threads can each
    compute one, and the one that is not kept is freed while its address is still in use.
    """
    results: dict[Any, Result] = {}

    @wraps(function)
    def kept(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if arguments not in results:
            with global_compiler_lock:
                if arguments not in results:
                    results[arguments] = function(*arguments, **keywords)
        return results[arguments]

    return kept


def _digest(paths: list[Path]) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


@cache
def _source_digest() -> str:
    return _digest(list(Path(__file__).parents[1].rglob("*.py"))).hex()[:12]


def compile_function(
    function: Callable[..., None],
    signature: Any,
    name: str,
    decorator: Callable[..., Any] = numba.cfunc,
) -> Any:
    """`function` compiled by one of Numba's decorators, from the disk cache where there is one."""
    # Numba names a cache file after the function. A name of its own for each variant and each
    # state of the sources keeps out stale code, and processes that compile at once apart.
    name = function.__name__ = function.__qualname__ = f"{name}_{_source_digest()}"
    try:
        folder = Path(FunctionCache(function).cache_path)
        checksum, pattern = folder / f"{name}.sha256", f"*.{name}-*.nb[ic]"
        # Numba would run whatever machine code a damaged file holds.
        expected = checksum.read_bytes() if checksum.exists() else None
        if _digest(found := list(folder.glob(pattern))) != expected:
            for path in found:
                path.unlink(missing_ok=True)
        compiled = decorator(signature, cache=True, error_model="numpy")(function)
        if (digest := _digest(list(folder.glob(pattern)))) != expected:
            checksum.write_bytes(digest)
    except (RuntimeError, OSError):  # No folder for the cache can be written.
        return decorator(signature, error_model="numpy")(function)
    return compiled
