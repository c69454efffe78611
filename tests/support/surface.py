"""What a program may rely on: flags, public signatures, routes, and the keys of replies."""

import inspect

import click

import examples
import softwood
import softwood_training
from softwood.cli import softwood as commands

MODEL_MEMBERS = [
    *("attributions", "classes", "columns", "describe", "digest", "explain", "importance", "kind"),
    *("learn", "name", "neighbours", "nodes", "predict", "predict_proba", "save", "task"),
    *("to_shap", "transform", "unusualness", "version", "wavelets"),
]

# These raised an error in the first release, whatever they were given.
REFUSED = {
    *(f"forest.{name}" for name in ("neighbours", "transform", "unusualness")),
    *(f"boundary.{name}" for name in ("attributions", "to_shap", "wavelets")),
}


def flags():
    context = click.Context(commands)
    return sorted(
        f"{name} {word}"
        for name in commands.list_commands(context)
        for option in commands.get_command(context, name).params
        for word in [
            *option.opts,
            *option.secondary_opts,
            *(f"{option.opts[0]}={each}" for each in getattr(option.type, "choices", ())),
        ]
    )


def signatures():
    """One line for each public name, and one for each of its parameters."""
    found = {"load": softwood.load, "SoftwoodError": None}
    for name in softwood_training.__all__:
        found[name] = kind = getattr(softwood_training, name)
        for method in ("fit", "predict", "predict_proba", "transform", "save", "forward"):
            if hasattr(kind, method):
                found[f"{name}.{method}"] = getattr(kind, method)
    for model in map(examples.load, ("penguins", "moons")):
        found |= {f"{model.kind}.{name}": getattr(model, name) for name in MODEL_MEMBERS}
    lines = list(found)
    for name, member in found.items():
        parameters = inspect.signature(member).parameters.values() if callable(member) else ()
        for at, each in enumerate(parameters):
            place = "keyword" if each.kind == each.KEYWORD_ONLY else at
            lines.append(f"{name}({each.name}) at {place}")
            if each.default is not each.empty:
                lines.append(f"{name}({each.name}) is optional")
    return sorted(lines)


def routes(client):
    paths = client.get("/openapi.json").json()["paths"]
    return sorted(
        line
        for path, methods in paths.items()
        for method, route in methods.items()
        for line in [
            f"{method} {path}",
            *(f"{method} {path} {each['name']}" for each in route.get("parameters", ())),
        ]
    )


def reply_keys(client):
    """Asks every kind of example model everything, and teaches one."""
    replies = {path: client.get(path) for path in ("/v1/models", "/v2", "/healthz", "/readyz")}
    replies["index"] = client.post("/v2/repository/index")
    for name in examples.NAMES:
        rows, v1 = examples.rows(name, 2), f"/v1/models/{name}"
        for verb in ("predict", "explain", "rows"):
            replies[f"{name} {verb}"] = client.post(f"{v1}/{verb}", json={"rows": rows})
        for path in (v1, f"{v1}/importance", f"{v1}/samples", f"/v2/models/{name}"):
            replies[path] = client.get(path)
    v1, row = "/v1/models/moons", [2.5, 1.5]
    lesson = {"id": "one", "row": row, "label": "star"}
    replies["teach"] = client.post(f"{v1}/examples", json={"examples": [lesson]})
    replies["list"] = client.get(f"{v1}/examples")
    replies["nodes"] = client.get(f"{v1}/nodes")
    replies["delete"] = client.delete(f"{v1}/examples/one")
    inputs = [examples.tensor("x", [[2.5]]), examples.tensor("y", [[1.5]])]
    replies["infer"] = client.post("/v2/models/moons/infer", json={"inputs": inputs})
    return sorted(
        {
            key
            for name, reply in replies.items()
            for key in _keys(reply.raise_for_status().json(), f"{name}: ")
        }
    )


def _keys(content, path):
    if isinstance(content, list):
        for each in content:
            yield from _keys(each, path)
    elif isinstance(content, dict):
        for key, value in content.items():
            yield f"{path}.{key}"
            # These are keyed by what a model was trained on, or with.
            if key not in ("row", "rows", "attributions", "importance", "settings"):
                yield from _keys(value, f"{path}.{key}")
