"""Write the reference pages that come from the code: commands, Python and routes.

They are committed, so that they can be read in the repository. With `--check` nothing is written,
and the exit code is 1 if a page is out of date.
"""

import dataclasses
import inspect
import re
import sys
from pathlib import Path

import click

import softwood
import softwood_training
from softwood.cli import softwood as commands
from softwood.cli.options import flag
from softwood.data.files.options import FileOptions
from softwood_service.app import openapi_document

FOLDER = Path(__file__).with_name("reference")
EXAMPLES = Path(__file__).parent.parent / "models"
NOTICE = "<!-- `make docs` writes this page from the code. Edit the code, not the page. -->"

# What a program may rely on. A model's other members are for the service and the commands.
MODEL_MEMBERS = {
    "Every model": (
        "penguins",
        "predict predict_proba predict_interval explain learn support suspects save describe "
        "neighbours confident unusualness importance kind task columns classes nodes digest",
    ),
    "A forest": ("penguins", "attributions to_shap wavelets"),
    "A boundary model": ("moons", "transform"),
}


def prose(text):
    """Text on one line, with what Markdown would take for markup escaped outside of code."""
    parts = " ".join((text or "").split()).split("`")
    parts[::2] = [re.sub(r"([*\[\\])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


def paragraphs(text):
    return [prose(each) for each in inspect.cleandoc(text or "").split("\n\n") if each]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return ["\n".join(f"| {' | '.join(line)} |" for line in cells)] if rows else []


def flag_table(options, context):
    records = filter(None, (option.get_help_record(context) for option in options))
    return table(["flag", "meaning"], [[f"`{name}`", prose(text)] for name, text in records])


def all_commands():
    top = click.Context(commands, info_name="softwood")
    return {name: commands.get_command(top, name) for name in commands.list_commands(top)}


def commands_page():
    yield "# Commands"
    yield "Results go to stdout, and progress and notes to stderr. `--help` prints the same text."
    reading = {flag(each.name) for each in dataclasses.fields(FileOptions)}
    shared = {}
    for name, command in all_commands().items():
        context = click.Context(command, info_name=f"softwood {name}")
        reads_files = reading <= {option.opts[0] for option in command.params}
        own = [each for each in command.params if not (reads_files and each.opts[0] in reading)]
        shared |= {each.name: each for each in command.params if each not in own}
        yield f"## {name}"
        yield f"    softwood {name} {' '.join(command.collect_usage_pieces(context))}"
        yield from paragraphs(command.help)
        yield from flag_table(own, context)
        if reads_files:
            yield "It also takes the [flags for reading files](#flags-for-reading-files)."
    yield "## Flags for reading files"
    yield from flag_table(shared.values(), context)


def call(name, function):
    """The signature without `self` and without type annotations."""
    parameters = [
        each.replace(annotation=inspect.Parameter.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def members(kind, names=None):
    """A table of methods and properties: by default the public ones that softwood defines."""
    rows = []
    for name in names or dir(kind):
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        ours = inspect.isfunction(function) and function.__module__.startswith("softwood")
        # An estimator inherits its parameters from the settings, whose methods are for training.
        ours = ours and not function.__module__.endswith(".settings")
        if ours and not name.startswith("_") and not name.endswith("_request"):
            shown = call(name, function) if function is member else f"`{name}`"
            rows.append([shown, prose(inspect.getdoc(getattr(kind, name)))])
    return table(["member", "meaning"], rows)


def description(exported):
    """A docstring's paragraphs, and the table of any parameters that it documents."""
    text, _, section = exported.__doc__.partition("Parameters\n----------\n")
    found = re.findall(r"^(\w+) : default=(.*)\n((?: {4}.*\n?)+)", section, re.M)
    rows = [[f"`{name}`", f"`{default}`", prose(meaning)] for name, default, meaning in found]
    return [*paragraphs(text), *table(["parameter", "default", "meaning"], rows)]


def python_page():
    yield "# Python"
    yield "## Loading a model"
    yield call("softwood.load", softwood.load)
    yield from paragraphs(softwood.load.__doc__)
    yield "## Model"
    yield "`rows` is a list of rows, an array or a data frame. Threads may share a model."
    for title, (example, names) in MODEL_MEMBERS.items():
        yield f"### {title}"
        yield from members(type(softwood.load(EXAMPLES / example)), names.split())
    yield "## Client"
    yield call("softwood.Client", softwood.Client)
    yield from paragraphs(softwood.Client.__doc__)
    yield from members(softwood.Client)
    for name in softwood_training.__all__:
        exported = getattr(softwood_training, name)
        is_estimator = hasattr(exported, "get_params")
        yield f"## {name}"
        yield "" if is_estimator else call(name, exported)
        yield from description(exported)
        if inspect.isclass(exported):
            yield from members(exported)


def type_of(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(type_of, choices)))
    if "enum" in schema:
        return " or ".join(f"`{each}`" for each in schema["enum"])
    if schema.get("items"):
        return f"list of {type_of(schema['items'])}"
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else " or ".join(kind)


def field(name, schema, description=None):
    default = f" Default: `{schema['default']}`." if schema.get("default") is not None else ""
    meaning = prose(description or schema.get("description")) + default
    return [f"`{name}`", type_of(schema), meaning.strip()]


def contents(message):
    return ", ".join(
        type_of(each.get("schema", {})) if media == "application/json" else f"`{media}`"
        for media, each in message.get("content", {}).items()
    )


def routes_page():
    document = openapi_document()
    yield "# Routes"
    yield "A model's route also exists with `/versions/{version}` after the model's name."
    for path, operations in document["paths"].items():
        for method, operation in () if "/versions/" in path else operations.items():
            yield f"## {method.upper()} {path}"
            yield from paragraphs(operation.get("description"))
            sent, reply = operation.get("requestBody", {}), operation["responses"].get("200", {})
            parts = {"Body": contents(sent), "Reply": contents(reply)}
            yield " ".join(f"{part}: {text}." for part, text in parts.items() if text)
            yield from table(
                ["query", "type", "meaning"],
                [
                    field(each["name"], each["schema"], each.get("description"))
                    for each in operation.get("parameters", [])
                    if each["in"] == "query"
                ],
            )
    yield "## Messages"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f"### {name}"
        yield from paragraphs(schema.get("description"))
        keys = [field(*each) for each in schema.get("properties", {}).items()]
        yield from table(["key", "type", "meaning"], keys) or [type_of(schema)]


def main():
    stale = []
    for name, page in {
        "commands": commands_page,
        "python": python_page,
        "routes": routes_page,
    }.items():
        file, text = FOLDER / f"{name}.md", "\n\n".join(filter(None, [NOTICE, *page()])) + "\n"
        if "--check" not in sys.argv:
            file.write_text(text)
        elif file.read_text() != text:
            stale.append(file.name)
    if stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run `make docs` and commit the result.")


if __name__ == "__main__":
    main()
