"""The processes that torchrun starts, and what they do together. Alone, all of it does nothing.

Rank 0 makes every choice and writes the bundle. The others wait for it to hand them a task, so
they cannot choose differently.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from softwood.errors import DataError, SettingError, SoftwoodError
from softwood_training.data.shards import Shards
from softwood_training.running.devices import check_device

Value = TypeVar("Value")
Task = Callable[["Ranks"], Any]
"""One that gives a rank shards returns the `Ranks` that has them."""

# Rank 0 may read and search for hours. If it dies, its closed connections end the wait at once.
_PATIENCE = timedelta(days=7)


class RankError(SoftwoodError):
    """Another process of the run has died or cannot be reached."""


@dataclass(frozen=True)
class Ranks:
    """This process's `number` among `count`."""

    number: int = 0
    count: int = 1
    waiting_room: "distributed.ProcessGroup | None" = None
    shards: Shards | None = None
    """This rank's part of the rows that are not in memory."""
    rows_on_disk: int = 0
    """In the shards of all ranks."""
    checksums: tuple[int, ...] = ()
    """Of each rank's shards."""
    stop: int = 0
    stops: int = 1
    """A loop that tours the ranks is alone, at this `stop` of so many."""

    def parallel(self, module: nn.Module) -> nn.Module:
        """The module, with gradients that are averaged over the ranks."""
        return module if self.count == 1 else nn.parallel.DistributedDataParallel(module)

    def part(self, batch: int) -> int:
        """This rank's rows of a batch. Batch normalisation needs two."""
        return batch if self.count == 1 else max(2, batch // self.count)

    def summed(self, tensor: Tensor) -> Tensor:
        """The tensor, summed in place over the ranks."""
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def told(self, value: Value) -> Value:
        """Rank 0's value."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, src=0)
        return box[0]

    def gathered(self, value: Value) -> list[Value]:
        """On rank 0, each rank's value."""
        values = [value] * self.count
        if self.count > 1:
            distributed.gather_object(value, None if self.number else values, dst=0)
        return values

    def exchanged(self, make: Callable[[], Sequence[Value]]) -> list[Value]:
        """Each rank makes a value for each rank, and gets those that were made for it.

        A user's mistake that one rank meets is raised on them all.
        """
        if self.count == 1:
            return list(make())
        made: Sequence[Any]
        try:
            made = make()
        except SoftwoodError as error:
            made = [DataError(f"{error} (on rank {self.number})")] * self.count
        boxes: list[list[Any]] = [[None] for _ in made]
        for number, box in enumerate(boxes):
            sent = None
            if number == self.number:
                sent = [None if at == number else each for at, each in enumerate(made)]
            distributed.scatter_object_list(box, sent, src=number, group=self.waiting_room)
        boxes[self.number] = [made[self.number]]
        for (each,) in boxes:
            if isinstance(each, DataError):
                raise each
        return [each for (each,) in boxes]

    def shared(self, make: Callable[[], Value]) -> list[Value]:
        """As `exchanged`, of one value from each rank to all."""
        return self.exchanged(lambda: [make()] * self.count)

    def collected(self, make: Callable[[], Value]) -> list[Value]:
        """As `exchanged`, of one value from each rank to rank 0. The others get none."""
        made: list[Any] = self.exchanged(lambda: [make(), *[None] * (self.count - 1)])
        return [] if self.number else made

    def hand(self, task: Task | None, number: int) -> None:
        """Give a waiting rank its next task, or None to let it go."""
        distributed.send_object_list([task], dst=number, group=self.waiting_room)

    def work(self) -> None:
        """Do the tasks that rank 0 hands over, until it has no more."""
        ranks = self
        while True:
            box: list[Any] = [None]
            distributed.recv_object_list(box, src=0, group=self.waiting_room)
            if box[0] is None:
                return
            if isinstance(result := box[0](ranks), Ranks):
                ranks = result


ALONE = Ranks()


@contextmanager
def launched(device: str) -> Iterator[Ranks]:
    """Join the other processes of this run, if torchrun started any."""
    check_device(device)
    if not (distributed.is_available() and distributed.is_torchelastic_launched()):
        yield ALONE
        return
    if device == "cuda":
        local, present = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local >= present:
            raise SettingError(f"each rank needs a GPU: give --nproc-per-node {present} or fewer")
        torch.cuda.set_device(local)
    try:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
        room = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), room)
        try:
            yield ranks
        except SoftwoodError:
            _leave(ranks)  # so that a user's mistake is told once, and not as a lost rank
            raise
        _leave(ranks)
    except RuntimeError as error:
        # Gloo's errors have no type of their own.
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
            raise
        raise RankError(
            f"rank {os.environ['RANK']} lost touch with another rank, which has died or cannot be "
            f"reached; run the same command with --resume to go on\n{str(error).splitlines()[0]}"
        ) from None


def _leave(ranks: Ranks) -> None:
    if ranks.number == 0:
        for number in range(1, ranks.count):
            ranks.hand(None, number)
    distributed.destroy_process_group()
