"""Arrays within tuples, lists, dicts and dataclasses."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any


def _is_record(tree: Any) -> bool:
    return dataclasses.is_dataclass(tree) and not isinstance(tree, type)


def _fields(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in dataclasses.fields(record) if each.init}


def leaves(tree: Any) -> list[Any]:
    """A dict's in the order of its keys, which is how jax returns them."""
    if hasattr(tree, "shape"):
        return [tree]
    if isinstance(tree, Mapping):
        return [leaf for key in sorted(tree) for leaf in leaves(tree[key])]
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in leaves(branch)]
    if _is_record(tree):
        return leaves(_fields(tree))
    return [] if tree is None else [tree]


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same tree with each array changed, in the order of `leaves`."""
    if hasattr(tree, "shape"):
        return change(tree)
    if isinstance(tree, Mapping):
        return dict.fromkeys(tree) | {key: mapped(change, tree[key]) for key in sorted(tree)}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(mapped(change, branch) for branch in tree)
    return dataclasses.replace(tree, **mapped(change, _fields(tree))) if _is_record(tree) else tree
