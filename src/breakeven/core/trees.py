"""Find and replace the arrays within trees, which are nested tuples, lists, dicts and dataclasses."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any


def _is_dataclass_instance(tree: Any) -> bool:
    return dataclasses.is_dataclass(tree) and not isinstance(tree, type)


def _fields(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in dataclasses.fields(record) if each.init}


def leaves(tree: Any) -> list[Any]:
    """Return the values in the tree, except None. A dict's are sorted by key, as jax returns them."""
    if hasattr(tree, "shape"):
        return [tree]
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in leaves(branch)]
    if isinstance(tree, Mapping):
        return [leaf for key in sorted(tree) for leaf in leaves(tree[key])]
    if _is_dataclass_instance(tree):
        return leaves(_fields(tree))
    return [] if tree is None else [tree]


def map_arrays(change: Callable[[Any], Any], tree: Any) -> Any:
    """Return the same tree with `change` applied to each array, in the order of `leaves`."""
    if hasattr(tree, "shape"):
        return change(tree)
    if isinstance(tree, Mapping):
        return dict.fromkeys(tree) | {key: map_arrays(change, tree[key]) for key in sorted(tree)}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(map_arrays(change, branch) for branch in tree)
    if _is_dataclass_instance(tree):
        return dataclasses.replace(tree, **map_arrays(change, _fields(tree)))
    return tree


def skeleton(tree: Any) -> Any:
    """Return the form of the tree in plain tuples and dicts, with `...` for each of its `leaves`."""
    if hasattr(tree, "shape"):
        return ...
    if _is_dataclass_instance(tree):
        return SimpleNamespace(**skeleton(_fields(tree)))
    if isinstance(tree, Mapping):
        return {key: skeleton(tree[key]) for key in sorted(tree)}
    if isinstance(tree, tuple | list):
        return tuple(map(skeleton, tree))
    return None if tree is None else ...


def filled(form: Any, values: Iterator[Any]) -> Any:
    """Return the tree of this `skeleton`, with these leaves."""
    if isinstance(form, SimpleNamespace):
        return SimpleNamespace(**filled(vars(form), values))
    if isinstance(form, dict):
        return {key: filled(branch, values) for key, branch in form.items()}
    if isinstance(form, tuple):
        return tuple(filled(branch, values) for branch in form)
    return form and next(values)
