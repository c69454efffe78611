"""The OpenAPI document, held against the server, and the pages that describe the server."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import examples
from server import Server

ROOT = Path(__file__).parents[2]
CHECKS = "status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_docs_page_needs_only_this_server(http):
    addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", http.get("/docs").text)
    assert len(addresses) == 4
    for address in addresses:
        assert "//" not in address and http.get(f"/{address}").status_code == 200
    assert http.get("/openapi.json").json()["servers"] == [{"url": "."}]


@pytest.mark.parametrize(
    "route", ["/v1/models/{name}/predict", "/v1/models/{name}/explain", "/v2/models/{name}/infer"]
)
def test_the_documents_examples_work(http, route):
    document = http.get("/openapi.json").json()
    operation = document["paths"][route]["post"]
    reference = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    (body,) = document["components"]["schemas"][reference.rpartition("/")[2]]["examples"]
    name = operation["parameters"][0]["example"]

    assert "Gentoo" in http.post(route.format(name=name), json=body).raise_for_status().text


def test_schemathesis_finds_no_failure_and_no_reply_outside_the_schema(example_models, tmp_path):
    with Server(example_models) as server:
        document = server.client.get("/openapi.json").json()
        for operation in (each for path in document["paths"].values() for each in path.values()):
            # Steered to models that exist. A revision from the future is a 503 by design.
            named = {each["name"]: each for each in operation.get("parameters", [])}
            named.pop("min_revision", None)
            for name, values in {"name": list(examples.NAMES), "version": [1]}.items():
                named.get(name, {"schema": {}})["schema"]["enum"] = values
            operation["parameters"] = list(named.values())
        for schema in document["components"]["schemas"].values():
            schema.get("properties", {}).pop("min_revision", None)
        (tmp_path / "openapi.json").write_text(json.dumps(document))
        command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"]
        command += ["--url", server.url, "--checks", f"not_a_server_error,{CHECKS}"]
        command += ["--phases", "examples,fuzzing", "--max-examples", "5", "--seed", "1"]
        command += ["--exclude-path-regex", "unload|versions", "--suppress-health-check", "all"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

        assert result.returncode == 0, result.stdout
        assert sum(line.get("status") == 200 for line in server.logs()) > 20


def test_the_kubernetes_manifest_is_valid():
    program = Path(sys.executable).with_name("kubernetes-validate")
    result = subprocess.run(
        [program, "--strict", ROOT / "deploy/kubernetes.yaml"], capture_output=True, text=True
    )
    assert result.returncode == 0 and result.stdout.count("passed") == 3, result.stdout
