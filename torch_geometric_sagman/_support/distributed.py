"""Share work among the ranks of `torch.distributed`.

Ranks talk through one kind of message, which carries either a value or an error. A rank that
fails sends its error in place of its next value, so the others are never left waiting.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
Item = TypeVar("Item")

# Devices may round the same computation differently.
_SAME = 1e-3
_SKETCH_ROWS = 4096


class _Message(NamedTuple):
    topic: str
    value: Any = None
    error: str | None = None


class _Team:
    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self.group, self.disbanded = group, False
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)

    def exchange(self, message: _Message) -> list[Any]:
        if self.disbanded:
            raise RuntimeError("A rank has failed. Leave `across_ranks()` before going on.")
        self.disbanded = True
        received = [self._hear_from(sender, message) for sender in range(self.size)]
        if message.error:
            return []
        for rank, other in enumerate(received):
            if other.error:
                raise RuntimeError(f"Rank {rank} failed: {other.error}")
        if any(other.topic != message.topic for other in received):
            raise RuntimeError(
                f"The ranks are at different steps: {[other.topic for other in received]}. "
                "Inside `across_ranks()`, all must make the same calls with the same arguments."
            )
        self.disbanded = False
        return [other.value for other in received]

    def _hear_from(self, sender: int, own: _Message) -> _Message:
        """Point to point, which the calling thread does itself.

        Gloo's worker threads free a collective's tensors some time after it has returned. They
        need the interpreter for that, and abort the process if it is already exiting.
        """
        box = [own]
        if sender != self.rank:
            dist.recv_object_list(box, group=self.group, group_src=sender)
            return box[0]
        for receiver in range(self.size):
            if receiver != sender:
                dist.send_object_list(box, group=self.group, group_dst=receiver)
        return own


_team: ContextVar[_Team | None] = ContextVar("team", default=None)


@contextmanager
def across_ranks(group: "dist.ProcessGroup | None" = None) -> Iterator[None]:
    """Split neighbour searches, perturbed passes and attack targets among ranks.

    Every rank must enter the block and make the same calls, with the same model and graph.
    Each then gets the result that one process would. If any rank raises, all do. Outside such
    a block no rank waits for another, and without a process group the block does nothing.

    Args:
        group: The ranks that take part; by default all.
    """
    if _team.get() or not (dist.is_available() and dist.is_initialized()):
        yield
        return
    team = _Team(group)
    with _working_as(team):
        try:
            yield
        except BaseException as error:
            if not team.disbanded:
                # The error itself might not survive pickling.
                team.exchange(_Message("failure", error=repr(error)))
            raise
        team.exchange(_Message("the end of the block"))


def num_ranks() -> int:
    team = _team.get()
    return team.size if team else 1


def is_mine(index: int) -> bool:
    """Whether the piece of work with this number falls to this rank."""
    team = _team.get()
    return team is None or index % team.size == team.rank


def gather(topic: str, value: T) -> list[T]:
    """Every rank's `value`, in rank order. Tensors in it must be on the CPU."""
    team = _team.get()
    return team.exchange(_Message(topic, value)) if team else [value]


def fail_together(topic: str, work: Callable[[], object]) -> None:
    """If `work` raises on any rank, raise on all, and leave them in step to handle it."""
    try:
        work()
    except Exception as error:
        gather(topic, repr(error))
        raise
    for rank, failure in enumerate(gather(topic, "")):
        if failure:
            raise RuntimeError(f"Rank {rank} failed: {failure}")


def split(topic: str, work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """`map(work, items)`, with each item done by one rank alone."""
    mine = list(filter(is_mine, range(len(items))))
    with _working_as(None):
        done = {index: work(items[index]) for index in mine}
    for share in gather(f"{topic} ({len(items)})", done):
        done |= share
    return [done[index] for index in range(len(items))]


def from_first_rank(topic: str, value: Tensor) -> Tensor:
    """Settle on one rank's tensor, where each may have rounded its own differently."""
    if _team.get() is None:
        return value
    return split(topic, Tensor.cpu, [value])[0].to(value.device)


def check_same(name: str, values: Tensor) -> None:
    """Refuse to mix the work of ranks that were given different things. Samples the rows."""
    if _team.get() is None:
        return
    sample = values[:: len(values) // _SKETCH_ROWS + 1].cpu().clone()
    sketches = gather(name, (values.shape, sample))
    shape, first = sketches[0]
    tolerance = _SAME if values.is_floating_point() else 0
    if not all(s == shape and torch.allclose(t, first, tolerance, tolerance) for s, t in sketches):
        raise ValueError(
            f"The ranks disagree about {name}. Inside `across_ranks()`, all need the same graph, "
            "weights and buffers."
        )


@contextmanager
def _working_as(team: _Team | None) -> Iterator[None]:
    token = _team.set(team)
    try:
        yield
    finally:
        _team.reset(token)
