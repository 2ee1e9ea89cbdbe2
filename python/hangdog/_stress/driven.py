"""An adapter as the worker sees it: what its class declares, what it lacks, and how its methods are called."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any, Callable

from .arrays import CannotStart, NumpyArrays
from .context import Case, Experts, Shard

Json = dict[str, Any]
# The first of each is the default.
TRAITS = {
    "arrays": ("numpy", "torch", "mesh"),
    "contract": ("per-rank", "per-expert"),
    "returned_ids": ("all", "masked", "local"),
}


class BadReturn(Exception):
    """An adapter's method returned something that is not of the shape or type it has to be."""


def declared(adapter: Any, trait: str, default: str) -> list[Any]:
    """The values of a trait that is one name or several."""
    value = getattr(adapter, trait, default)
    return list(value) if isinstance(value, (tuple, list, set, frozenset, dict)) else [value]


def check_traits(adapter_class: type) -> None:
    for trait, allowed in TRAITS.items():
        if not set(declared(adapter_class, trait, allowed[0])) <= set(allowed):
            found = getattr(adapter_class, trait)
            raise CannotStart(f"{adapter_class.__name__}.{trait} is {found!r}, not one of {allowed}")


def options_of(adapter_class: type, given: Json) -> Json:
    """A declared option is its default, or a tuple of all its values with the default first."""
    name, known = adapter_class.__name__, getattr(adapter_class, "plan_options", {})
    for option, value in given.items():
        if option not in known:
            raise CannotStart(f"{name} has no option `{option}`; its plan_options are: {', '.join(known) or 'none'}")
        usual = known[option]
        if isinstance(usual, tuple):
            if not any(type(value) is type(choice) and value == choice for choice in usual):
                raise CannotStart(f"{name}'s option `{option}` is one of {', '.join(map(str, usual))}, not {value!r}")
        elif type(value) is not type(usual) and (type(value), type(usual)) != (int, float):
            raise CannotStart(f"{name}'s option `{option}` takes a value like {usual!r}, not {value!r}")
    return {option: usual[0] if isinstance(usual, tuple) else usual for option, usual in known.items()} | given


def case_of(adapter_class: type, told: Json) -> Case:
    method, shard = told["method"], told["shard"]
    if shard and getattr(adapter_class, "arrays", None) == "mesh":
        method = "all_gather_tensor"
    return Case(
        method,
        told["dtype"],
        told["size"],
        told["group"],
        options_of(adapter_class, told["options"]),
        Experts(**told["experts"]) if "experts" in told else None,
        Shard(tuple(shard["shape"]), shard["dim"], shard["is_tiled"]) if shard else None,
    )


class Driven:
    def __init__(self, adapter: Any, cases: Sequence[Case]) -> None:
        self.adapter, self.cases, self.name = adapter, cases, type(adapter).__name__
        self.is_mesh = self.trait("arrays") == "mesh"
        self.takers_of_case: dict[str, bool] = {}
        needed = {method for case in cases for method in self.methods_of(case)}
        self.absent = sorted(method for method in needed if not self.has(method))

    def trait(self, name: str) -> Any:
        return getattr(self.adapter, name, TRAITS[name][0])

    def has(self, method: str) -> bool:
        return callable(getattr(self.adapter, method, None))

    def takes_case(self, method: str) -> bool:
        if method not in self.takers_of_case:
            try:
                self.takers_of_case[method] = "case" in inspect.signature(getattr(self.adapter, method)).parameters
            except (AttributeError, TypeError, ValueError):
                self.takers_of_case[method] = False
        return self.takers_of_case[method]

    def method(self, name: str, case: Case) -> Callable[..., Any]:
        """With the case, if it has a parameter of that name."""
        bound: Callable[..., Any] = getattr(self.adapter, name)
        return functools.partial(bound, case=case) if self.takes_case(name) else bound

    def methods_of(self, case: Case) -> list[str]:
        if self.is_mesh:
            return [] if case.shape else [case.method, "upload", "download"]
        return [case.method, "combine"] if case.shape else [case.method]

    def lacks(self, arrays: NumpyArrays, case: Case) -> str | None:
        """Why the adapter cannot run a case, if it cannot. All the methods that it lacks are one reason."""
        dtype, shape = case.dtype, case.shape
        if self.is_mesh and shape:
            return "dispatch-combine needs a process for each rank"
        if any(needed in self.absent for needed in self.methods_of(case)):
            return f"{self.name} has no {', '.join(self.absent)}"
        if dtype not in declared(self.adapter, "dtypes", dtype):
            return f"{dtype} is not among {self.name}.dtypes"
        if self.is_mesh and dtype == "bfp8":
            return "bfp8 tiles of arbitrary bits cannot be uploaded as values"
        for needed in [dtype, shape.combine_dtype] if shape else [dtype]:
            if arrays.dtype(needed) is None and not self.is_mesh:
                return f"this {arrays.name} has no {needed}"
        if shape and shape.contract not in declared(self.adapter, "contract", TRAITS["contract"][0]):
            return f"{self.name}.contract is not {shape.contract}"
        reason = self.method("lacks", case)(case.method, dtype) if hasattr(self.adapter, "lacks") else None
        return str(reason) if reason else None

    def checked(self, arrays: NumpyArrays, what: tuple[str, str], value: Any, dtype: Any, shape: Sequence[Any]) -> Any:
        """`value`, if it has this type and shape. `what` is a method and a result; `None` stands for any extent."""
        if not arrays.is_array(value):
            found = f"a {type(value).__name__}"
        elif (
            value.dtype != dtype
            or len(value.shape) != len(shape)
            or any(want not in (None, have) for have, want in zip(value.shape, shape))
        ):
            found = f"{value.dtype} {list(value.shape)}"
        else:
            return value
        wanted = ", ".join("rows" if extent is None else str(extent) for extent in shape)
        raise BadReturn(
            f"{self.name}.{what[0]} returned {found} for {what[1]}, not a {arrays.name} array of {dtype} [{wanted}]"
        )
