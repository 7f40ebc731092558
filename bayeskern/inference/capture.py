"""A small step on a GPU spends its time launching kernels. A CUDA graph launches them all at once."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Tensor]
    result: Tensor


class Captured:
    """A function of CUDA tensors, replayed from a graph for each shape of its arguments.

    For each shape, a first call fills caches, and a second shows whether the function waits for the device.
    One that does, or whose capture fails, goes on being called as it is.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function, self._is_possible = function, True
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self.graphs: dict[tuple[torch.Size, ...], _Graph] = {}

    def __call__(self, *arguments: Tensor) -> Tensor:
        shapes = tuple(argument.shape for argument in arguments)
        if shapes not in self.graphs:
            self._calls[shapes] += 1
            with _side_stream(arguments[0].device):
                if self._is_possible and self._calls[shapes] == 2:
                    return self._watched(arguments)
                if self._is_possible and self._calls[shapes] == 3:
                    self._capture(shapes, [argument.clone() for argument in arguments])
                if shapes not in self.graphs:
                    return self._function(*arguments)
        graph, places, result = self.graphs[shapes]
        for place, argument in zip(places, arguments, strict=True):
            place.copy_(argument)
        graph.replay()
        return result.clone()

    def _watched(self, arguments: tuple[Tensor, ...]) -> Tensor:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._function(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        self._is_possible = not any("called a synchronizing" in str(each.message) for each in caught)
        return result

    def _capture(self, shapes: tuple[torch.Size, ...], arguments: list[Tensor]) -> None:
        try:
            self.graphs[shapes] = _recorded(self._function, arguments)
        except RuntimeError:
            self._is_possible = False
            _recorded(
                torch.clone, arguments[:1]
            )  # a failed capture leaves the generator unusable until the next


def _recorded(function: Callable[..., Tensor], arguments: list[Tensor]) -> _Graph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")  # other threads may go on predicting
    try:
        result = function(*arguments)
    finally:
        graph.capture_end()
    return _Graph(graph, arguments, result)


_stream = functools.cache(torch.cuda.Stream)


@contextmanager
def _side_stream(device: torch.device) -> Iterator[None]:
    """The default stream cannot be captured, and autograd ties a parameter to its first stream."""
    main, side = torch.cuda.current_stream(device), _stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)
