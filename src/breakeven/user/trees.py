"""Find and replace the arrays within trees, which are nested tuples, lists, dicts and dataclasses."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any


def _is_dataclass_instance(tree: Any) -> bool:
    return dataclasses.is_dataclass(tree) and not isinstance(tree, type)


def _fields(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in dataclasses.fields(record) if each.init}


def leaves(tree: Any) -> list[Any]:
    """Return the values in the tree, except None. A dict's are sorted by key, as jax returns them."""
    if hasattr(tree, "shape"):
        return [tree]
    if isinstance(tree, Mapping):
        return [leaf for key in sorted(tree) for leaf in leaves(tree[key])]
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in leaves(branch)]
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
