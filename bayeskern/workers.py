"""The processes that share one fit. They all run the same program on the same draws, and split the rows.

Every value that the program branches on must be the same in all of them, or they would wait for each other
for ever. So losses are summed or `agreed`, and the clock is rank 0's, as of the last message.
"""

import atexit
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

TIMEOUT_VARIABLE, TIMEOUT = "BAYESKERN_WORKER_TIMEOUT", 600.0  # seconds


class Share(NamedTuple):
    """A process's rows of a batch. The shares' estimates, weighted and summed, give the batch's."""

    rows: slice
    batch: int
    weight: float


class Team:
    """One process on its own."""

    rank, size = 0, 1

    def now(self) -> float:
        return time.perf_counter()

    def part(self, count: int) -> slice:
        """This process's near-equal part of a range. It may be empty."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def deal(self, batch: int, splits: bool = True) -> slice:
        """This process's rows of the next batch. There is always at least one."""
        return slice(None)

    def noise_like(self, rows: Tensor) -> Tensor:
        """Standard normal values for the rows last dealt, whichever process has them."""
        return torch.randn_like(rows)

    def add_up(self, tensors: Sequence[Tensor], weight: float = 1.0) -> None:
        """Replace each tensor by its weighted sum over the processes, in one message."""

    def agreed(self, value: Any) -> Any:
        """Rank 0's value."""
        return value

    def adopt(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite each tensor with rank 0's."""


class Workers(Team):
    """Several processes."""

    share: Share  # the last one dealt
    _gpus: set[str] | None = None

    def __init__(self, group: Any) -> None:
        self.group, self.rank, self.size = group, group.rank(), group.size()
        self._start, self._now = time.perf_counter(), 0.0

    def now(self) -> float:
        return self._now

    def deal(self, batch: int, splits: bool = True) -> slice:
        if splits and batch >= self.size:
            rows = self.part(batch)
            self.share = Share(rows, batch, (rows.stop - rows.start) / batch)
        else:
            self.share = Share(slice(0, batch), batch, float(self.rank == 0))
        return self.share.rows

    def noise_like(self, rows: Tensor) -> Tensor:
        return rows.new_empty(self.share.batch, *rows.shape[1:]).normal_()[self.share.rows]

    @torch.no_grad()
    def add_up(self, tensors: Sequence[Tensor], weight: float = 1.0) -> None:
        sizes = [tensor.numel() for tensor in tensors]
        message = tensors[0].new_empty(sum(sizes) + 1, dtype=torch.float64)
        *places, clock = message.split([*sizes, 1])
        for place, tensor in zip(places, tensors, strict=True):
            place.view_as(tensor).copy_(tensor).mul_(weight)
        clock.fill_(0.0 if self.rank else time.perf_counter() - self._start)
        sent = message.cpu() if message.is_cuda and self._shares_a_gpu(message.device) else message
        with _naming_the_cause():
            dist.all_reduce(sent, group=self.group)
            self._now = float(sent[-1])
        message.copy_(sent)
        for place, tensor in zip(places, tensors, strict=True):
            tensor.copy_(place.view_as(tensor))

    def _shares_a_gpu(self, device: torch.device) -> bool:
        """Whether any two processes do. NCCL refuses them, so their messages go through the CPU."""
        if self._gpus is None:
            self._gpus = set(self.gathered(str(torch.cuda.get_device_properties(device).uuid)))
        return len(self._gpus) < self.size

    def agreed(self, value: Any) -> Any:
        return self.gathered(None if self.rank else value)[0]

    def adopt(self, tensors: Iterable[Tensor]) -> None:
        for tensor in map(Tensor.detach, tensors):
            values = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            with _naming_the_cause():
                dist.broadcast(values.view(-1).view(torch.uint8), 0, self.group)
            if not values.equal(tensor.cpu()):  # an expanded constant cannot be written to
                tensor.copy_(values)

    def gathered(self, value: Any) -> list[Any]:
        """Each process's value."""
        messages: list[Any] = [None] * self.size
        with _naming_the_cause():
            dist.all_gather_object(messages, (value, time.perf_counter() - self._start), self.group)
        self._now = messages[0][1]
        return [value for value, _ in messages]

    def require_same(self, facts: Mapping[str, Any]) -> None:
        first, *others = self.gathered(facts)
        for rank, other in enumerate(others, 1):
            if differing := [name for name in first if first[name] != other.get(name)]:
                raise ValueError(
                    f"Ranks 0 and {rank} differ in {differing[0]}. To fit one model together, give every "
                    "process the whole table and the same arguments; to fit a model in each, pass "
                    "distributed=False."
                )


_ALONE = Team()
_team: ContextVar[Team] = ContextVar("team")
_groups: dict[Any, Any] = {}  # ours, by the default group that it belongs to


def agreed(value: Any) -> Any:
    """The first process's value. Whatever steers a fit must be the same in all the processes that share it.

    Parameters
    ----------
    value : object
        Anything that can be pickled, such as a loss that may differ by rounding.
    """
    return team().agreed(value)


def team() -> Team:
    """The processes of the fit in progress. Outside a fit, as in a prediction, each process is alone."""
    return _team.get(_ALONE)


@contextmanager
def together(wanted: bool) -> Iterator[Team]:
    """Join the other processes, if there are any."""
    members = Workers(_group()) if wanted and _world_size() > 1 else _ALONE
    token = _team.set(members)
    try:
        yield members
    except BaseException:
        if isinstance(members, Workers):
            # Closing the connections fails the others at once, even if this process lives on.
            del members.group
            dist.destroy_process_group(_groups.pop(dist.group.WORLD))
        raise
    finally:
        _team.reset(token)


def _world_size() -> int:
    if not dist.is_available():
        return 1
    if dist.is_initialized():
        return dist.get_world_size()
    is_launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return int(os.environ["WORLD_SIZE"]) if is_launched else 1


def _group() -> Any:
    """A group of our own, so that its timeout and its closing leave the user's messages alone."""
    timeout, with_gpus = _timeout(), "cpu:gloo,cuda:nccl"
    with _naming_the_cause():
        if not dist.is_initialized():
            has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
            dist.init_process_group(with_gpus if has_nccl else "gloo", timeout=timeout)
            atexit.register(_leave)
        if dist.group.WORLD not in _groups:
            backend = with_gpus if "nccl" in dist.get_backend_config() else "gloo"
            _groups.clear()
            _groups[dist.group.WORLD] = dist.new_group(timeout=timeout, backend=backend)
    return _groups[dist.group.WORLD]


def _leave() -> None:
    _groups.clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def _timeout() -> timedelta:
    text = os.environ.get(TIMEOUT_VARIABLE, str(TIMEOUT))
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise ValueError(f"{TIMEOUT_VARIABLE} must be a positive number of seconds; got {text!r}.")
    return timedelta(seconds=float(text))


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(
            "This fit has lost another process: it died, raised an error (see its output), or was silent "
            f"for {_timeout().total_seconds():g} s ({TIMEOUT_VARIABLE}). Every process must call fit, "
            "unless the estimator has distributed=False."
        ) from error
