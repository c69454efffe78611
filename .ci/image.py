"""Build the image with buildah, start it, and use it. Run as root, with the project's Python.

It needs neither a container engine nor an image registry: a new Debian root with Python takes the
base image's name, and pip finds its wheels in a folder. `--train` checks the training image.
"""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import httpx
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.append(str(REPOSITORY / "tests/support"))

from examples import png  # noqa: E402
from kinds import save_kinds  # noqa: E402

DOCKERFILE = REPOSITORY / "Dockerfile"
KEY = "only-for-this-check"


def run(*command: object) -> str:
    """What it printed, which is shown only if it fails."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(done.args)} failed:\n{done.stdout[-5000:]}{done.stderr[-5000:]}")
    return done.stdout.strip()


def download_wheels(folder: Path, extras: str) -> None:
    settings = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    project = settings["project"]
    wanted = [*settings["build-system"]["requires"], *project["dependencies"]]
    for extra in extras.split(","):
        wanted += project["optional-dependencies"][extra]
    pip = sys.executable, "-m", "pip", "download", "--python-version=3.11", "--only-binary=:all:"
    run(*pip, "--constraint", REPOSITORY / "constraints.txt", "--dest", folder, *wanted)


class Container:
    """Of the Dockerfile's image. All that buildah stores is under `scratch`."""

    def __init__(self, scratch: Path, extras: str) -> None:
        storage = f"--root={scratch}/storage", f"--runroot={scratch}/run", "--storage-driver=vfs"
        self._buildah = "buildah", *storage
        root, wheels = scratch / "root", scratch / "wheels"
        with ThreadPoolExecutor() as pool:
            downloading = pool.submit(download_wheels, wheels, extras)
            run("debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", root)
            downloading.result()
        (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        base = self.buildah("from", "scratch")
        self.buildah("add", base, root, "/")
        self.buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", base)
        self.buildah("commit", "--rm", base, re.findall(r"FROM (\S+)", DOCKERFILE.read_text())[0])
        # Only Docker's format keeps the health check.
        options = "--isolation=chroot", "--pull-never", "--format=docker", "--tag=softwood"
        options += f"--volume={wheels}:/wheels", f"--build-arg=EXTRAS={extras}"
        self.buildah("bud", *options, REPOSITORY)
        self.config = json.loads(self.buildah("inspect", "softwood"))["Docker"]["config"]
        self._name = self.buildah("from", "--pull-never", "softwood")
        self.root = Path(self.buildah("mount", self._name))

    def buildah(self, *arguments: object) -> str:
        return run(*self._buildah, *arguments)

    def command(self, *command: str, **variables: object) -> list[str]:
        """What runs this in the container, as the image's user. Its volume lasts between them."""
        given = [f"--env={name}={value}" for name, value in variables.items()]
        return [*self._buildah, "run", "--isolation=chroot", *given, self._name, "--", *command]

    def files(self, folder: str, pattern: str) -> set[str]:
        return set(run(*self.command("find", folder, "-name", pattern, "-printf", "%f ")).split())

    @contextmanager
    def serving(self, with_grpc: bool = True) -> Iterator[httpx.Client]:
        port, grpc_port = _free_ports(2)
        variables = {"SOFTWOOD_HOST": "127.0.0.1", "SOFTWOOD_PORT": port, "SOFTWOOD_API_KEY": KEY}
        variables |= {"SOFTWOOD_GRPC_PORT": grpc_port if with_grpc else ""}
        variables |= {"SOFTWOOD_LOG_PREDICTIONS": 1}
        start = *self.config["Entrypoint"], *self.config["Cmd"]
        buildah = psutil.Popen(
            self.command(*start, SOFTWOOD_ACCESS_LOG="false", **variables), stdin=subprocess.DEVNULL
        )
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}/v1/",
            headers={"Authorization": f"Bearer {KEY}"},
            timeout=120,
            trust_env=False,
            event_hooks={"response": [httpx.Response.raise_for_status]},
        )
        try:
            deadline = time.monotonic() + 300
            while not (_serves(grpc_port) if with_grpc else _is_ready(client)):
                assert buildah.poll() is None, "the server ended"
                assert time.monotonic() < deadline, "the server never became ready"
                time.sleep(0.3)
            run(*self.command(*self.config["Healthcheck"]["Test"][1:], **variables))
            yield client
            server = buildah.children(recursive=True)[-1]
            assert server.uids().real != 0, "the image runs as root"
            server.terminate()
            assert buildah.wait(60) == 0, "SIGTERM did not end the server cleanly"
        finally:
            client.close()
            for process in buildah.children(recursive=True) if buildah.poll() is None else ():
                process.kill()


def _free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def _is_ready(client: httpx.Client) -> bool:
    try:
        return client.get(client.base_url.copy_with(path="/readyz")).is_success
    except httpx.HTTPError:
        return False


def _serves(grpc_port: int) -> bool:
    with grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 10)
        except grpc.RpcError:
            return False
    return reply.status == reply.SERVING


def use_model(client: httpx.Client, model: dict[str, Any]) -> None:
    path, image = f"models/{model['name']}", model["image"]
    cells = {"text": "my card is late", "photo": png(16)}
    row = png(16) if image else [cells.get(c["type"], c["typical"]) for c in model["columns"]]
    if model["name"] == "empty":
        row = [1, 0, 0]
    verbs = ["predict", "explain", *["neighbours"] * (model["kind"] == "boundary")]
    for verb in verbs if model["nodes"] else ():
        client.post(f"{path}/{verb}", json={"rows": [row]})
    label = 1.5 if model["task"] == "regression" else (model["classes"] or ["first"])[-1]
    client.post(f"{path}/examples", json={"examples": [{"row": row, "label": label}]})
    for verb in verbs:
        client.post(f"{path}/{verb}", json={"rows": [row]})
    for route in ("examples", "examples?suspect=true", "review"):
        client.get(f"{path}/{route}")


def check_serving(container: Container) -> None:
    assert not container.files("/opt/softwood/lib", "torch-*"), "the image has torch"
    save_kinds(container.root / "models")
    run("chmod", "-R", "a+rX", container.root / "models")
    row = [0.25, 0.25]
    with container.serving() as client:
        listed = client.get("models").json()
        assert len(listed["models"]) >= 8 and not listed["unavailable"], listed
        for model in listed["models"]:
            use_model(client, model)
        names = [column["name"] for column in client.get("models/moons").json()["columns"]]
        table = f"{','.join(names)}\n{','.join(map(str, row))}\n"
        client.post("models/moons/predict", content=table, headers={"Content-Type": "text/csv"})
        examples = [
            {"id": "kept", "row": row, "label": "new"},
            {"id": "no", "row": [1, 1], "label": "x"},
        ]
        client.post("models/moons/examples", json={"examples": examples})
        client.delete("models/moons/examples/no")
    built, used = (container.files(each, "*.nbc") for each in ("/opt/softwood/kernels", "/state"))
    assert built and used == built, f"compiled only at run time: {sorted(used - built)}"
    with container.serving() as client:
        answer = client.post("models/moons/predict", json={"rows": [row]}).json()
        assert answer["predictions"] == ["new"], f"the lesson did not outlive a restart: {answer}"


def check_training(container: Container) -> None:
    """It trains a model, and then retrains it from a server, as `deploy/retrain.yaml` does."""
    assert not container.files("/opt/softwood/lib", "nvidia*"), "the image has CUDA"
    assert container.files("/opt/softwood/lib", "torch-*+cpu.dist-info"), "it has no CPU torch"
    shutil.copy(REPOSITORY / "models/penguins.csv", container.root / "table.csv")
    run("chown", container.config["User"], container.root / "models")
    softwood, model = container.config["Entrypoint"], "/models/birds"
    train = "train", "/table.csv", "--target=species", "--effort=quick", f"--out={model}"
    print(run(*container.command(*softwood, *train)))
    with container.serving(with_grpc=False) as client:
        rows = client.get("models/birds/samples", params={"limit": 1}).json()["rows"]
        client.post("models/birds/examples", json={"examples": [{"row": rows[0], "label": "new"}]})
        retrain = "retrain", model, f"--from=http://127.0.0.1:{client.base_url.port}"
        print(run(*container.command(*softwood, *retrain, SOFTWOOD_API_KEY=KEY)))
    assert (container.root / "models/birds/2/manifest.json").exists(), "it wrote no new version"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", action="store_true")
    train = parser.parse_args().train
    extras = "train" if train else re.findall(r"ARG EXTRAS=(\S+)", DOCKERFILE.read_text())[0]
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="softwood-image-") as scratch:
        Path(scratch).chmod(0o755)
        started = time.monotonic()
        container = Container(Path(scratch), extras)
        print(f"Built the image with [{extras}] in {time.monotonic() - started:.0f} s.", flush=True)
        check = check_training if train else check_serving
        check(container)
    print("The image works.")


if __name__ == "__main__":
    main()
