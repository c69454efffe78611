"""Training in real processes: interrupted, killed, and as ranks over gloo on loopback."""

import json
import os
import signal
import socket
import time
from contextlib import ExitStack, contextmanager

import pytest
import torch
import torch.distributed.run

import small_memory
import two_ranks
from interruptions import wait_for_checkpoint
from processes import exit_code, forked, kill, run_command, run_script
from softwood.bundle import Bundle

LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
FOREST = ["--target=species", "--trees=2", "--depth=2", "--sparsity=0.5", "--no-bins"]
TRAIN = [small_memory.__file__, "train", "parts", "--out=m", "--target=label", "--effort=quick"]
TRAIN += ["--trees=4", "--depth=2", "--epochs=6", "--no-bins"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextmanager
def pods(folder, *call):
    """Two processes with no launcher, as Kubeflow starts them. Each has a folder of its own."""
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **LOOPBACK}
    with ExitStack() as stack:
        yield [
            stack.enter_context(forked(*call, log=folder / rank / "log", RANK=rank, **shared))
            for rank in "01"
        ]


@contextmanager
def nodes(folder, *command):
    """The same under torchrun, with a launcher for each."""
    flags = ["--nnodes=2", "--nproc-per-node=1", "--start-method=fork", "--run-path"]
    flags += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                forked(
                    torch.distributed.run.main,
                    [*flags, f"--node-rank={rank}", *command],
                    log=folder / rank / "log",
                    **LOOPBACK,
                )
            )
            for rank in "01"
        ]


def script_in_pods(folder, *command):
    return pods(folder, run_script, *command)


def logs(folder):
    return "".join((folder / rank / "log").read_text() for rank in "01")


def test_resume_goes_on_after_a_kill(cli, penguins_csv, tmp_path):
    def arguments(out):
        return ["train", penguins_csv, *FOREST, "--epochs=100", "--out", tmp_path / out]

    command = [*arguments("m"), "--checkpoint-every=0"]
    with forked(run_command, *command, log=tmp_path / "log") as process:
        wait_for_checkpoint(tmp_path / "m", process)
    assert not list(tmp_path.glob("m/[0-9]*"))
    assert "Resuming from" in cli(*arguments("m"), "--resume").err
    assert "There is no checkpoint" in cli(*arguments("whole"), "--resume").err
    assert [each.name for each in (tmp_path / "m").iterdir()] == ["1"]
    assert Bundle.read(tmp_path / "m").checksum == Bundle.read(tmp_path / "whole").checksum


def test_ctrl_c_leaves_no_bundle(penguins_csv, tmp_path):
    command = ["train", penguins_csv, "--target=species", "--epochs=100000", "--out=m"]
    with forked(run_command, *command, log=(log := tmp_path / "log")) as process:
        while not (log.exists() and "Task:" in log.read_text()):
            assert process.is_alive()
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGINT)
        assert exit_code(process) == 1
    assert "Traceback" not in log.read_text()
    assert not list(tmp_path.glob("m/[0-9]*"))


@pytest.mark.parametrize("started", [nodes, script_in_pods])
def test_two_machines_read_their_own_files_fail_together_and_resume(started, cli, tmp_path):
    # One has nearly all of one class, in a file of the same name as the other's.
    table = small_memory.table(3000).sort_values("label")
    for rank, rows in {"0": table[:1200], "1": table[1200:]}.items():
        (tmp_path / rank / "parts").mkdir(parents=True)
        rows.to_parquet(tmp_path / rank / "parts/0.parquet", index=False)
    out = tmp_path / "0/m"
    with started(tmp_path, *TRAIN, "--checkpoint-every=0") as (first, second):
        wait_for_checkpoint(out, first)
        kill(second)
        assert exit_code(first) == 1
    assert "rank 0 lost touch with another rank" in logs(tmp_path)
    assert not list(out.glob("[0-9]*"))

    with started(tmp_path, *TRAIN, "--resume") as both:
        assert list(map(exit_code, both)) == [0, 0], logs(tmp_path)
    for once in ("Read 3,000 rows. Memory holds", "Resuming from", "Training on 2 ranks", "Saved"):
        assert logs(tmp_path).count(once) == 1
    assert list(tmp_path.glob("*/m/*")) == [out / "1"]
    small_memory.table(1000, seed=1).to_csv(test := tmp_path / "test.csv", index=False)
    assert json.loads(cli("evaluate", out, test, "--json").out)["error"] < 0.1


def test_ranks_share_rows_agree_on_the_model_resume_exactly_and_notice_a_death(tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
    with pods(tmp_path, two_ranks.main, tmp_path) as (first, _):
        exit_code(first)
    assert "RankError: rank 0 lost touch with another rank" in logs(tmp_path), logs(tmp_path)

    results = torch.load(tmp_path / "results.pt")
    assert torch.equal(*results["together"])
    torch.testing.assert_close(results["together"][0], results["alone"][0], atol=0.02, rtol=0)
    assert results["mistake"] == "no such cell (on rank 1)"
    for name in ("search", "backbone", "boundary"):
        whole, resumed, rounds_left, error = results[name]
        assert (resumed, rounds_left) == (whole, 2)
        assert error < 0.5
        *_, last = torch.load(tmp_path / f"{name}.pt")["loops"].values()
        one, other = (each["module"] for each in last["ranks"])
        for key in one:
            # Batch normalisation's running statistics show that the ranks saw different rows.
            assert torch.equal(one[key], other[key]) != ("running" in key), key


@pytest.mark.parametrize("count", ["WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"])
def test_processes_that_cannot_find_each_other_publish_nothing(
    count, cli, penguins_csv, tmp_path, monkeypatch
):
    monkeypatch.setenv(count, "4")
    ran = cli("train", penguins_csv, "--target", "species", "--out", tmp_path / "m")
    assert ran.code == 1
    assert f"{count} is 4" in ran.err and "MASTER_ADDR" in ran.err
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    "command", ["retrain --from=", "prune --keep 0.5 --out m", "distil --data rows.csv --out m"]
)
def test_other_commands_that_publish_refuse_several_processes(command, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.chdir(tmp_path)
    ran = cli(*command.split(), "penguins")
    assert (ran.code, "runs in one process" in ran.err) == (1, True), ran.err
