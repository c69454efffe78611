"""The rclone containers of deploy/kubernetes.yaml, against an S3 server on loopback."""

import os
import random
import shutil
import signal
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

import examples
from server import Server, eventually
from softwood.versions import promote

VERSIONS = 50
MANIFEST = Path(__file__).parents[2] / "deploy/kubernetes.yaml"


@contextmanager
def running(command, env):
    process = subprocess.Popen(command, env=env, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def bucket(tmp_path):
    """The folder that the S3 server serves as `bucket/models`, and the variables that reach it."""
    if not shutil.which("rclone"):
        pytest.skip("needs rclone 1.65 or later")
    (folder := tmp_path / "s3/bucket/models").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"PATH": os.environ["PATH"], "RCLONE_CONFIG": os.devnull, "RCLONE_LOG_LEVEL": "ERROR"}
    command = ["rclone", "serve", "s3", tmp_path / "s3", f"--addr=127.0.0.1:{port}"]
    settings = {"PROVIDER": "Rclone", "ENDPOINT": f"http://127.0.0.1:{port}"}
    settings |= {"ACCESS_KEY_ID": "test-id", "SECRET_ACCESS_KEY": "test-secret"}
    client = {f"RCLONE_S3_{name}": value for name, value in settings.items()}

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with running([*command, "--auth-key=test-id,test-secret", "--dir-cache-time=0"], env):
        eventually(listening)
        yield folder, env | client | {"MODELS": ":s3:bucket/models", "SYNC_SECONDS": "0.01"}


def command_of(name, models):
    pod = next(yaml.safe_load_all(MANIFEST.read_text()))["spec"]["template"]["spec"]
    [container] = [c for c in pod["initContainers"] + pod["containers"] if c["name"] == name]
    return [word.replace("/models", str(models)) for word in container["command"]]


def upload(file, trainer, folder):
    """An object appears whole, as in any bucket."""
    target = folder / file.relative_to(trainer)
    target.parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.copy(file, trainer / "draft")).replace(target)
    return target.relative_to(folder)


def test_versions_that_arrive_in_any_order_fail_no_request_and_serve_only_whole(bucket, tmp_path):
    (folder, env), trainer, models = bucket, tmp_path / "trainer", tmp_path / "models"
    chance, model = random.Random(0), examples.load("moons")
    staged = {*chance.sample(range(2, VERSIONS), 15), VERSIONS}
    for version in range(1, VERSIONS + 1):  # Each has one more class, which tells them apart.
        model.learn([[version, 9]], [f"class {version}"])
        model.save(trainer / "moons", staged=version in staged)
    # The files of about five versions are on their way at any time.
    files = sorted(trainer.glob("moons/*/*"))
    files.sort(key=lambda file: int(file.parent.name) + 5 * chance.random())
    last = {int(file.parent.name): at for at, file in enumerate(files)}
    for file in trainer.glob("moons/1/*"):
        upload(file, trainer, folder)
    subprocess.run(command_of("first-sync", models), env=env, check=True)
    whole, answered, stop = {1}, Counter(), threading.Event()

    def ask():
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
            while not stop.wait(0.005):
                reply = http.post("/v1/models/moons/predict", json={"rows": [[0, 0]]})
                version = reply.raise_for_status().json()["version"]
                assert version in whole - staged and len(reply.json()["classes"]) == version + 2
                answered[version] += 1

    def wait_for(version):
        eventually(lambda: answered[version] or asking.done())

    with (
        Server(models, poll_seconds=0.01) as server,
        running(command_of("sync", models), env) as syncing,
        ThreadPoolExecutor() as pool,
    ):
        asking = pool.submit(ask)
        try:
            for at, file in enumerate(files):
                whole |= {version for version in last if last[version] == at}
                arrived = models / upload(file, trainer, folder)
                if at % 8 == 0:
                    eventually(arrived.exists)
            wait_for(newest := max(whole - staged))
            eventually(lambda: len(list(models.glob(f"moons/{VERSIONS}/*"))) >= 4)

            staged.remove(VERSIONS)
            promote(trainer / f"moons/{VERSIONS}")
            upload(trainer / f"moons/{VERSIONS}/manifest.json", trainer, folder)
            (folder / f"moons/{VERSIONS}/STAGED").unlink()
            wait_for(VERSIONS)

            (folder / f"moons/{VERSIONS}").rename(tmp_path / "withdrawn")
            answered[newest] = 0
            wait_for(newest)
        finally:
            stop.set()
        asking.result()
        syncing.terminate()
        syncing.wait(30)
    print(f"{answered.total()} answers from {len(answered)} versions")
    assert len(answered) > 5
