"""Check the image without a container engine. Run as root, with the project's Python.

Lints the Dockerfile, carries out its own instructions with the image's folders moved under a
temporary root, and starts its command as its user, who can write nowhere there but the volume.
The system's python3 stands in for the base image.
"""

import json
import os
import re
import shlex
import shutil
import socket
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import httpx
from open_inference.grpc.protocol import ModelReadyRequest
from open_inference.grpc.service import GRPCInferenceServiceStub

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.append(str(REPOSITORY / "tests/support"))

from examples import png  # noqa: E402
from kinds import save_kinds  # noqa: E402

FOLDERS = re.compile(r"(?<![\w/])(/opt/softwood|/src|/models|/state)\b")
KEY = "only-for-this-check"


class Image:
    """All stages share one root, from which /src is removed at the end."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.environment = {"PATH": "/usr/bin:/bin"}
        self.arguments: dict[str, str] = {}
        self.settings: dict[str, str] = {}
        self.grpc_port = ""

    def moved(self, text: str) -> str:
        return FOLDERS.sub(lambda match: f"{self.root}{match[0]}", text)

    def build(self, dockerfile: Path) -> None:
        lines = self.moved(dockerfile.read_text()).replace("\\\n", " ").splitlines()
        for line in lines:
            if line and not line.startswith("#"):
                self._obey(*line.split(maxsplit=1))
        shutil.rmtree(self.root / "src")
        start = self.root / "opt/softwood/bin/start"
        start.write_text(self.moved(start.read_text()))

    def _obey(self, instruction: str, rest: str) -> None:
        match instruction:
            case "ARG" | "ENV":
                expanded = string.Template(rest).substitute(self.arguments | self.environment)
                pairs = dict(word.split("=", 1) for word in shlex.split(expanded))
                (self.environment if instruction == "ENV" else self.arguments).update(pairs)
            case "COPY":
                *sources, target = (word for word in rest.split() if not word.startswith("--from"))
                # A path in an earlier stage is absolute, and may be where it is wanted already.
                for source in (REPOSITORY / each for each in sources if each != target):
                    if source.is_dir():
                        shutil.copytree(
                            source, target, ignore=shutil.ignore_patterns("__pycache__")
                        )
                    else:
                        shutil.copy(source, target)
            case "WORKDIR":
                Path(rest).mkdir(parents=True, exist_ok=True)
                self.settings[instruction] = rest
            case "RUN":
                print("RUN", " ".join(rest.split()), flush=True)
                pip = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
                environment = self.arguments | self.environment | pip | {"PIP_QUIET": "1"}
                folder = self.settings["WORKDIR"]
                subprocess.run(rest, shell=True, check=True, cwd=folder, env=environment)
            case _:
                self.settings[instruction] = rest

    def start(self, command: list[str], **variables: str) -> subprocess.Popen[bytes]:
        user, group = map(int, self.settings["USER"].split(":"))
        assert user != 0, "the image runs as root"
        return subprocess.Popen(
            command,
            cwd=self.settings["WORKDIR"],
            env=self.environment | variables,
            user=user,
            group=group,
            extra_groups=[],
        )

    @contextmanager
    def serving(self) -> Iterator[httpx.Client]:
        port, self.grpc_port = _free_port(), _free_port()
        variables = {"SOFTWOOD_HOST": "127.0.0.1", "SOFTWOOD_PORT": port, "SOFTWOOD_API_KEY": KEY}
        variables |= {"SOFTWOOD_GRPC_PORT": self.grpc_port, "SOFTWOOD_LOG_PREDICTIONS": "1"}
        command = json.loads(self.settings["ENTRYPOINT"]) + json.loads(self.settings["CMD"])
        check = json.loads(self.settings["HEALTHCHECK"].partition("CMD")[2])
        server = self.start(command, SOFTWOOD_ACCESS_LOG="false", **variables)
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}/v1/",
            headers={"Authorization": f"Bearer {KEY}"},
            timeout=60,
            event_hooks={"response": [httpx.Response.raise_for_status]},
        )
        try:
            deadline = time.monotonic() + 90
            while not _listening(int(port)) or self.start(check, **variables).wait() != 0:
                assert server.poll() is None, "the server ended"
                assert time.monotonic() < deadline, "the health check never passed"
                time.sleep(0.3)
            yield client
            server.terminate()
            assert server.wait(30) == 0, "SIGTERM did not end the server cleanly"
        finally:
            client.close()
            server.kill()


def _free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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


def use(image: Image) -> None:
    row = [0.25, 0.25]
    with image.serving() as client:
        listed = client.get("models").json()
        assert len(listed["models"]) >= 8 and not listed["unavailable"], listed
        for model in listed["models"]:
            use_model(client, model)
        with grpc.insecure_channel(f"127.0.0.1:{image.grpc_port}") as channel:
            ask = GRPCInferenceServiceStub(channel).ModelReady
            key = [("authorization", f"Bearer {KEY}")]
            assert ask(ModelReadyRequest(name="text"), metadata=key, timeout=60).ready
        names = [column["name"] for column in client.get("models/moons").json()["columns"]]
        table = f"{','.join(names)}\n{','.join(map(str, row))}\n"
        client.post("models/moons/predict", content=table, headers={"Content-Type": "text/csv"})
        examples = [
            {"id": "kept", "row": row, "label": "new"},
            {"id": "no", "row": [1, 1], "label": "x"},
        ]
        client.post("models/moons/examples", json={"examples": examples})
        client.delete("models/moons/examples/no")
    built, used = (
        {path.name for path in (image.root / folder).rglob("*.nbc")}
        for folder in ("opt/softwood/kernels", "state/kernels")
    )
    assert built and used == built, f"compiled only at run time: {sorted(used - built)}"
    with image.serving() as client:
        answer = client.post("models/moons/predict", json={"rows": [row]}).json()
        assert answer["predictions"] == ["new"], f"the lesson did not outlive a restart: {answer}"


def main() -> None:
    dockerfile = REPOSITORY / "Dockerfile"
    subprocess.run([Path(sys.executable).with_name("hadolint"), dockerfile], check=True)
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="softwood-image-") as root:
        Path(root).chmod(0o755)
        image = Image(Path(root))
        image.build(dockerfile)
        assert not list(image.root.glob("opt/softwood/lib/*/site-packages/torch")), "it has torch"
        save_kinds(image.root / "models")
        subprocess.run(["chmod", "-R", "a+rX", image.root / "models"], check=True)
        use(image)
    print("The image's commands install, and serve, explain and teach every kind of model.")


if __name__ == "__main__":
    main()
