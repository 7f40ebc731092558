"""Ordered, labelled trees, read from brackets, nested sequences or NLTK's trees."""

import re
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

from bayeskern_structured.keys import key_of


class Node(NamedTuple):
    """Keys of the whole subtree, of its top rule, and of the children that are not leaves."""

    key: int
    production: int
    branches: tuple[int, ...]


class _Finished(NamedTuple):
    label: str
    key: int | None  # a leaf has none


def inner_nodes(tree: Any) -> list[Node]:
    """Children come before their parents. It raises `ValueError` with the fault alone."""
    nodes: list[Node] = []
    open_nodes: list[list[Any]] = [[]]  # each holds its label, then its finished children
    for token in _bracket_tokens(tree) if isinstance(tree, str) else _nested_tokens(tree):
        if token is _OPEN:
            open_nodes.append([])
        elif token is not _CLOSE:
            open_nodes[-1].append(_Finished(token, None))
        elif len(open_nodes) == 1 or not open_nodes[-1]:
            raise ValueError("it closes a bracket that is empty or was never opened")
        else:
            finished = _finish(open_nodes.pop(), nodes)
            open_nodes[-1].append(finished)
    if len(open_nodes) > 1:
        raise ValueError("it leaves a bracket open")
    if len(open_nodes[0]) != 1 or (isinstance(tree, str) and "(" not in tree):
        raise ValueError("it is not one tree in brackets")
    return nodes


def _finish(parts: list[_Finished], nodes: list[Node]) -> _Finished:
    head, *children = parts
    if not children:
        return head  # a leaf; or a treebank's outer brackets, which have no label
    if head.key is not None:
        raise ValueError("a node does not start with its label")
    production = key_of((head.label, [(child.label, child.key is None) for child in children]))
    branches = tuple(child.key for child in children if child.key is not None)
    nodes.append(Node(key_of((production, branches)), production, branches))
    return _Finished(head.label, nodes[-1].key)


_OPEN, _CLOSE = object(), object()


def _bracket_tokens(text: str) -> Iterator[Any]:
    return ({"(": _OPEN, ")": _CLOSE}.get(token, token) for token in re.findall(r"[()]|[^\s()]+", text))


def _nested_tokens(tree: Any) -> Iterator[Any]:
    pending = [tree]  # a stack, so that depth has no limit
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple):
            label = [item.label()] if hasattr(item, "label") else []
            pending += [_CLOSE, *reversed(item), *label, _OPEN]
        elif item is _OPEN or item is _CLOSE:
            yield item
        elif isinstance(item, str | Real):
            yield str(item)
        else:
            raise ValueError(f"it holds a {type(item).__name__}, where a label is text or a number")
