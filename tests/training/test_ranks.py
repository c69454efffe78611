"""Two real processes, over gloo on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import torch

import two_ranks
from interruptions import wait_for_checkpoint

ENVIRONMENT = {**os.environ, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
PIPED = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def test_torchrun_fails_with_a_rank_and_resumes_to_one_bundle(cli, penguins_csv, tmp_path):
    out = tmp_path / "m"
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command += ["--local-addr=127.0.0.1", "-m", "softwood", "train", penguins_csv, "--out", out]
    command += ["--target=species", "--trees=4", "--depth=2", "--epochs=60", "--sparsity=0.5"]
    command += ["--no-bins", "--validation", penguins_csv]
    with subprocess.Popen([*command, "--checkpoint-every=0"], env=ENVIRONMENT, **PIPED) as process:
        wait_for_checkpoint(out, process)
        children = psutil.Process(process.pid).children()
        (victim,) = (each for each in children if each.environ().get("RANK") == "1")
        victim.kill()
        said = process.communicate(timeout=300)[1]
    assert process.returncode != 0
    assert f"(pid: {victim.pid})" in said
    assert not list(out.glob("[0-9]*"))

    ran = subprocess.run([*command, "--resume"], env=ENVIRONMENT, timeout=300, **PIPED)
    assert ran.returncode == 0, ran.stderr
    for once in ("Read 344 rows", "Resuming from", "Training on 2 ranks", "Saved"):
        assert (ran.stdout + ran.stderr).count(once) == 1
    assert [each.name for each in out.iterdir()] == ["1"]
    assert json.loads(cli("evaluate", out, penguins_csv, "--json").out)["error"] < 0.05


def test_ranks_share_rows_agree_on_the_model_resume_exactly_and_notice_a_death(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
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
    for name in ("backbone", "boundary"):
        whole, resumed, rounds_left, error = results[name]
        assert (resumed, rounds_left) == (whole, 2)
        assert error < 0.5
        *_, last = torch.load(tmp_path / f"{name}.pt")["loops"].values()
        one, other = (each["module"] for each in last["ranks"])
        for key in one:
            # Batch normalisation's running statistics show that the ranks saw different rows.
            assert torch.equal(one[key], other[key]) != ("running" in key), key
