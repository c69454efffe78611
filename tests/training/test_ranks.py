"""Two real processes, over gloo on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import small_memory
import two_ranks
from interruptions import wait_for_checkpoint
from softwood_training.running.tours import itinerary

ENVIRONMENT = {**os.environ, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
PIPED = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def nodes(folder, *flags):
    """Two launchers, as on two machines: each has a folder `parts` of its own."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    train = [small_memory.__file__, "train", "parts", "--out=m", "--target=label", *flags]
    train += ["--trees=4", "--depth=2", "--epochs=12", "--no-bins"]
    with ExitStack() as stack:
        launchers = []
        for rank in "01":
            launch = [*command, f"--node-rank={rank}", *train]
            launcher = subprocess.Popen(launch, cwd=folder / rank, env=ENVIRONMENT, **PIPED)
            launchers.append(stack.enter_context(launcher))
            stack.callback(launcher.terminate)
        yield launchers


@pytest.mark.parametrize("stops", [2, 3, 40])
@pytest.mark.parametrize("costs", [[1, 1, 1], [5, 5, 5, 2], [9, 1], [1, 2, 3, 4] * 4])
def test_a_tour_keeps_the_ranks_busy_and_shows_each_job_all_of_them(costs, stops):
    rounds = [2000 + 300 * at for at in range(len(costs))]
    served, time = np.zeros((len(costs), stops)), 0
    for leg in itinerary(costs, rounds, stops):
        assert len({job for hand in leg for job in hand}) == sum(map(len, leg))
        before = served.copy()
        for stop, hand in enumerate(leg):
            for job, until in hand.items():
                served[job, stop] += until - served[job].sum()
        time += (np.divide(costs, rounds) @ (served - before)).max()
    assert served.sum(axis=1).tolist() == rounds
    assert time < 1.1 * max(*costs, sum(costs) / stops)
    assert (served.max(axis=1) < np.multiply(rounds, 1.4 / min(stops, 5))).all()


def test_two_nodes_read_their_own_files_fail_together_and_resume(cli, tmp_path):
    # One node has nearly all of one class, in a file of the same name as the other's.
    table = small_memory.table(3000).sort_values("label")
    for rank, rows in {"0": table[:1200], "1": table[1200:]}.items():
        (tmp_path / rank / "parts").mkdir(parents=True)
        rows.to_parquet(tmp_path / rank / "parts/0.parquet", index=False)
    out = tmp_path / "0/m"
    with nodes(tmp_path, "--checkpoint-every=0") as (first, second):
        wait_for_checkpoint(out, first)
        for each in [*psutil.Process(second.pid).children(), second]:
            each.kill()
        said = first.communicate(timeout=300)[1]
    assert first.returncode != 0 and "rank 0 lost touch with another rank" in said
    assert not list(out.glob("[0-9]*"))

    with nodes(tmp_path, "--resume") as launchers:
        said = "".join(text for each in launchers for text in each.communicate(timeout=300))
    assert [each.returncode for each in launchers] == [0, 0], said
    for once in ("Read 3,000 rows. Memory holds", "Resuming from", "Training on 2 ranks", "Saved"):
        assert said.count(once) == 1
    assert [each.name for each in out.iterdir()] == ["1"]
    small_memory.table(1000, seed=1).to_csv(test := tmp_path / "test.csv", index=False)
    assert json.loads(cli("evaluate", out, test, "--json").out)["error"] < 0.1


def test_ranks_share_rows_agree_on_the_model_resume_exactly_and_notice_a_death(tmp_path):
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    # With no torchrun to end it first, the rank that is left must notice by itself.
    shared = {**ENVIRONMENT, **address, "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "test"}
    command = [sys.executable, Path(two_ranks.__file__), tmp_path]
    with (
        subprocess.Popen(command, env={**shared, "RANK": "0"}, **PIPED) as first,
        subprocess.Popen(command, env={**shared, "RANK": "1"}) as second,
    ):
        try:
            said = first.communicate(timeout=300)[1]
        finally:
            first.kill()
            second.kill()
    assert "RankError: rank 0 lost touch with another rank" in said, said

    results = torch.load(tmp_path / "results.pt")
    assert torch.equal(*results["together"])
    torch.testing.assert_close(results["together"][0], results["alone"][0], atol=0.02, rtol=0)
    assert results["mistake"] == "no such cell (on rank 1)"
    whole, resumed, legs_left = results["toured"]
    assert (resumed, legs_left) == (whole, 2)
    for name in ("backbone", "boundary"):
        whole, resumed, rounds_left, error = results[name]
        assert (resumed, rounds_left) == (whole, 2)
        assert error < 0.5
        *_, last = torch.load(tmp_path / f"{name}.pt")["loops"].values()
        one, other = (each["module"] for each in last["ranks"])
        for key in one:
            # Batch normalisation's running statistics show that the ranks saw different rows.
            assert torch.equal(one[key], other[key]) != ("running" in key), key
