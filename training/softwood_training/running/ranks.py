"""The processes of a distributed run, and their collective operations. A lone process skips them.

Rank 0 makes every choice and writes the bundle. The others wait for it to send them a task, so
they cannot choose differently.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from softwood.cli.options import note
from softwood.errors import DataError, SettingError, SoftwoodError
from softwood_training.data.shards import Shards
from softwood_training.running.devices import check_device

Value = TypeVar("Value")
Task = Callable[["Ranks"], Any]
"""What rank 0 asks another rank to do. If it returns a `Ranks`, that rank goes on with it."""

# Rank 0 may read and search for hours. If it dies, its closed connections end the wait at once.
_IDLE_TIMEOUT = timedelta(days=7)
# Slurm's srun, Open MPI and MPICH count their processes in these, and give torch nothing to join.
_OTHER_LAUNCHERS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


class RankError(SoftwoodError):
    """Another process of the run has died or cannot be reached."""


@dataclass(frozen=True)
class Ranks:
    """This process's `number` among `count`."""

    number: int = 0
    count: int = 1
    patient_group: "distributed.ProcessGroup | None" = None
    """A group with a long timeout, for messages that may be long in coming."""
    shards: Shards | None = None
    """This rank's part of the rows that are not in memory."""
    rows_on_disk: int = 0
    """The number of rows in the shards of all ranks."""
    checksums: tuple[int, ...] = ()
    """The checksum of each rank's shards."""

    def parallel(self, module: nn.Module) -> nn.Module:
        """The module, with gradients that are averaged over the ranks."""
        if self.count == 1:
            return module
        # Each rank has its copy already, and a resumed one must keep its own batch statistics.
        return nn.parallel.DistributedDataParallel(module, init_sync=False)

    def batch_share(self, batch: int) -> int:
        """This rank's rows of a batch. Batch normalisation needs two."""
        return batch if self.count == 1 else max(2, batch // self.count)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The tensor, summed in place over the ranks."""
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def broadcast(self, value: Value) -> Value:
        """Rank 0's value."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, src=0)
        return box[0]

    def all_to_all(self, make: Callable[[], Sequence[Value]]) -> list[Value]:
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
            distributed.scatter_object_list(box, sent, src=number, group=self.patient_group)
        boxes[self.number] = [made[self.number]]
        for (each,) in boxes:
            if isinstance(each, DataError):
                raise each
        return [each for (each,) in boxes]

    def collect(self, make: Callable[[], Value]) -> list[Value]:
        """As `all_to_all`, of one value from each rank to rank 0. The others get none."""
        made: list[Any] = self.all_to_all(lambda: [make(), *[None] * (self.count - 1)])
        return [] if self.number else made

    def ask_each(self, questions: Sequence[Callable[[], Value]]) -> list[Value]:
        """For rank 0: each rank's answer to its own question."""
        for number, question in enumerate(questions[1:], 1):
            self.send_task(partial(_answer, question), number)
        return self.collect(questions[0])

    def send_task(self, task: Task | None, number: int) -> None:
        """Give a waiting rank its next task, or None to let it go."""
        distributed.send_object_list([task], dst=number, group=self.patient_group)

    def serve_tasks(self) -> None:
        """Do the tasks that rank 0 sends, until it has no more."""
        ranks = self
        while True:
            box: list[Any] = [None]
            distributed.recv_object_list(box, src=0, group=self.patient_group)
            if box[0] is None:
                return
            if isinstance(result := box[0](ranks), Ranks):
                ranks = result


ALONE = Ranks()


def _answer(question: Callable[[], object], ranks: Ranks) -> None:
    with suppress(SoftwoodError):  # rank 0 tells the user
        ranks.collect(question)


def require_one_process(command: str) -> None:
    """For a command that publishes a version, and cannot share its work among processes."""
    if name := _counted_by():
        raise SettingError(
            f"{command} runs in one process, but {name} is {os.environ[name]}, so each of those "
            "would publish a version: start it once, or set WORLD_SIZE=1"
        )


@contextmanager
def launched(device: str) -> Iterator[Ranks]:
    """Join the other processes of this run, if the environment says that there are any.

    torchrun and Kubeflow both set the variables of torch's `env://` method, which this uses.
    """
    check_device(device)
    if not (name := _counted_by()):
        yield ALONE
        return
    needed = ("WORLD_SIZE", "RANK", "MASTER_ADDR", "MASTER_PORT")
    if missing := [each for each in needed if not os.environ.get(each)]:
        raise SettingError(
            f"{name} is {os.environ[name]}, but these processes cannot train together without "
            f"{', '.join(missing)}: start them with torchrun, or set WORLD_SIZE=1 to train alone"
        )
    if not distributed.is_torchelastic_launched():  # which has already waited for them all
        note(f"Joining {os.environ[name]} processes at {os.environ['MASTER_ADDR']}.")
    if device == "cuda":
        local, present = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if local >= present:
            raise SettingError(f"each rank needs a GPU: give --nproc-per-node {present} or fewer")
        torch.cuda.set_device(local)
    try:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
        group = distributed.new_group(backend="gloo", timeout=_IDLE_TIMEOUT)
        ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), group)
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


def _counted_by() -> str | None:
    """The environment variable that says that this process is one of several, if any does."""
    for name in ("WORLD_SIZE", *_OTHER_LAUNCHERS):
        if (count := os.environ.get(name, "")).isdecimal():
            return name if int(count) > 1 else None
    return None


def _leave(ranks: Ranks) -> None:
    if ranks.number == 0:
        for number in range(1, ranks.count):
            ranks.send_task(None, number)
    distributed.destroy_process_group()
