"""`hloc.jit`: JAX traces the function and prints its HLO, and hloc compiles and runs that."""

import contextlib
import functools
import inspect
import os
import re
import threading
import weakref
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from ._arrays import DeviceArray, Leaf
from ._executable import Executable, compile
from ._native import Buffer


class Owned(weakref.ref[Any]):
    """The memory behind a live JAX array that hloc made. Only such memory is overwritten when it is donated:
    any other array may share its own with one that was not."""

    __slots__ = ("buffer", "key", "leaf")
    buffer: Buffer
    key: int
    leaf: Leaf

    def forget(self) -> None:
        OWNED.pop(self.key, None)


OWNED: dict[int, Owned] = {}  # by the array's id

# What JAX leaves to NVIDIA's libraries, and spells out for a platform that it does not know.
LEFT_TO_LIBRARY = re.compile(r'custom_call_target="cu|ragged-dot\(')

JAX_SETTINGS = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")


class Compiled:
    """One executable, between JAX's arrays and its own."""

    def __init__(self, jax: Any, executable: Executable, result_info: Any) -> None:
        self.jax, self.executable = jax, executable
        self.device = None
        # `from_dlpack` spends far longer on its checks than a small function takes to run. Once it has chosen
        # the device, later results go straight to the function behind it, if this jaxlib still has that.
        self.adopt = getattr(getattr(jax._src.lib, "_jax", None), "dlpack_managed_tensor_to_buffer", None)
        infos, self.result_tree = jax.tree_util.tree_flatten(result_info)
        self.key_types = [info.dtype if self.is_key(info) else None for info in infos]
        self.donated = [leaf.donor for leaf in executable.results if leaf.donor is not None]
        visible = executable.device == "cpu" or (
            executable.device == "cuda" and jax.default_backend() == "gpu"
        )
        self.shared = [visible and leaf.plain and 0 not in leaf.shape for leaf in executable.results]

    def __call__(self, arguments: list[Any]) -> Any:
        executable = self.executable
        for parameter in self.donated:
            arguments[parameter] = self.donate(parameter, arguments[parameter])
        results = executable._program.run(tuple(arguments), executable._dtypes, self.convert, False)
        return self.result_tree.unflatten(
            map(self.to_jax, results, executable.results, self.shared, self.key_types)
        )

    def is_key(self, value: Any) -> bool:
        return hasattr(value, "dtype") and self.jax.dtypes.issubdtype(value.dtype, self.jax.dtypes.prng_key)

    def convert(self, parameter: int, value: Any, must_copy: bool, stream: int) -> Any:
        if self.is_key(value):
            value = self.jax.random.key_data(value)
        elif not isinstance(value, self.jax.Array | DeviceArray):  # JAX narrows 64-bit values by default
            value = np.asarray(value, self.executable.parameters[parameter].dtype)
        return self.executable._convert(parameter, value, must_copy, stream)

    def donate(self, parameter: int, value: Any) -> Any:
        """Memory that the run may overwrite."""
        owned = OWNED.pop(id(value), None)
        memory = self.wrap(owned.buffer, owned.leaf) if owned else self.convert(parameter, value, True, 0)
        if isinstance(value, self.jax.Array):
            value.delete()
        if owned and owned.buffer.is_exported():  # NumPy still has a view of it
            return self.convert(parameter, memory, True, 0)
        return memory

    def wrap(self, buffer: Buffer, leaf: Leaf) -> DeviceArray:
        return DeviceArray(buffer, leaf, self.executable._place)

    def share(self, result: Buffer, leaf: Leaf) -> Any:
        if self.adopt and self.device is not None:
            try:
                return self.adopt(result.capsule(), self.device, None)
            except TypeError:
                self.adopt = None
        array = self.jax.dlpack.from_dlpack(self.wrap(result, leaf))
        self.device = array.device
        return array

    def to_jax(self, result: Buffer, leaf: Leaf, shared: bool, key_type: Any) -> Any:
        if shared:
            array = self.share(result, leaf)
            owned = OWNED[id(array)] = Owned(array, Owned.forget)
            owned.key, owned.buffer, owned.leaf = id(array), result, leaf
        else:
            array = self.jax.numpy.asarray(np.asarray(self.wrap(result, leaf)))
        return array if key_type is None else self.jax.random.wrap_key_data(array, dtype=key_type)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return () if value is None else (value,) if isinstance(value, int | str) else tuple(value)


def static_arguments(function: Callable[..., Any], numbers: Any, names: Any) -> tuple[set[int], set[str]]:
    """As in JAX, either list alone implies the other."""
    if (numbers is None) == (names is None):
        return set(as_tuple(numbers)), set(as_tuple(names))
    both_ways = [
        (number, parameter.name)
        for number, parameter in enumerate(inspect.signature(function).parameters.values())
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        and (number in as_tuple(numbers) or parameter.name in as_tuple(names))
    ]
    return {*as_tuple(numbers), *(n for n, _ in both_ways)}, {
        *as_tuple(names),
        *(name for _, name in both_ways),
    }


def lower(traced: Any) -> str:
    """For CUDA where that will do: for the CPU, JAX makes a loop of random bits, and for a platform that it
    does not know it drops donation."""
    text: str = traced.lower(lowering_platforms=("cuda",)).as_text("hlo", debug_info=True)
    if LEFT_TO_LIBRARY.search(text):
        with contextlib.suppress(NotImplementedError):  # then the compiler names the call
            text = traced.lower(lowering_platforms=("hloc",)).as_text("hlo", debug_info=True)
    return text


class Jitted:
    """A function that is compiled once for each signature of its arguments."""

    def __init__(
        self, function: Callable[..., Any], for_jax: dict[str, Any], for_hloc: dict[str, Any]
    ) -> None:
        import jax

        functools.update_wrapper(self, function)
        self._jax, self._function, self._for_hloc = jax, function, for_hloc
        self._traced = jax.jit(function, keep_unused=True, **for_jax)
        self._static_numbers, self._static_names = static_arguments(
            function, for_jax["static_argnums"], for_jax["static_argnames"]
        )
        self._cache: dict[Any, Compiled] = {}
        self._lock = threading.Lock()
        self._latest: Compiled | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, key = self._flatten(args, kwargs)
        if key is None:  # under a transformation of JAX's, which only JAX can continue
            return self._traced(*args, **kwargs)
        compiled = self._latest = self._cache.get(key) or self._compile(key, args, kwargs)
        return compiled(leaves)

    def executable(self, *args: Any, **kwargs: Any) -> Executable:
        """The executable for these arguments, which may be jax.ShapeDtypeStructs; with none, the latest."""
        if not args and not kwargs and self._latest:
            return self._latest.executable
        key = self._flatten(args, kwargs)[1]
        self._latest = self._cache.get(key) or self._compile(key, args, kwargs)
        return self._latest.executable

    def explain(self, *args: Any, **kwargs: Any) -> str:
        return self.executable(*args, **kwargs).explain()

    def report(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.executable(*args, **kwargs).report()

    def save(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        self.executable(*args, **kwargs).save(path)

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Any]:
        """The arrays, and all that the compiled code depends on; None if an array is being traced."""
        static: tuple[Any, ...] = ()
        if self._static_numbers or self._static_names:
            numbers = {number if number >= 0 else number + len(args) for number in self._static_numbers}
            fixed: list[tuple[int | str, Any]] = [pair for pair in enumerate(args) if pair[0] in numbers]
            fixed += [(name, kwargs[name]) for name in sorted(self._static_names & kwargs.keys())]
            static = tuple((place, type(value), value) for place, value in fixed)
            args = tuple(value for number, value in enumerate(args) if number not in numbers)
            kwargs = {name: value for name, value in kwargs.items() if name not in self._static_names}
        jax = self._jax
        leaves, tree = jax.tree_util.tree_flatten((args, kwargs))
        signature = []
        for leaf in leaves:
            if isinstance(leaf, jax.core.Tracer):
                return leaves, None
            aval = getattr(leaf, "aval", leaf)
            if hasattr(aval, "dtype"):
                signature.append((aval.shape, aval.dtype, getattr(aval, "weak_type", False)))
            else:
                signature.append(((), type(leaf), True))
        return leaves, (tree, tuple(signature), static, jax.config.jax_enable_x64)

    def _compile(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compiled:
        with self._lock:
            if key not in self._cache:
                traced = self._traced.trace(*args, **kwargs)
                options = [*self._for_hloc["options"], "--row-major-results"]
                executable = compile(lower(traced), **{**self._for_hloc, "options": options})
                self._cache[key] = Compiled(self._jax, executable, traced.out_info)
            return self._cache[key]


@overload
def jit(function: Callable[..., Any], /, **settings: Any) -> Jitted: ...
@overload
def jit(**settings: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Stands in for `jax.jit`.

    Takes `static_argnums`, `static_argnames`, `donate_argnums` and `donate_argnames` as JAX does, and
    `device`, `target`, `options`, `gpu` and `threads` as `hloc.compile` does.
    """
    if function is None:
        return functools.partial(jit, **settings)
    for_jax = {name: settings.pop(name, None) for name in JAX_SETTINGS}
    inspect.signature(compile).bind(
        "", **settings
    )  # a misspelt setting fails here, and not at the first call
    return Jitted(function, for_jax, {"options": (), **settings})
