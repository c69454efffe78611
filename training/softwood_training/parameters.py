"""Settings as Python's parameters: their documentation, and messages that name them so.

Help texts and errors are written once, with the flags of `softwood train`.
"""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, get_args, get_type_hints

from softwood.errors import SoftwoodError

# A flag's value is a number, a quoted text, or a word that only a setting would have.
_QUOTED = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
_WORDS = "none|mlp|cnn|cosine|linear|constant|published|selective|squared|poisson|gamma|tweedie"
_FLAG = re.compile(
    rf"(?<!\w)(?:{_QUOTED})"  # a user's text, which may look like a flag
    rf"|--(?P<off>no-)?(?P<name>[a-z][a-z-]*)"
    rf"(?: (?P<word>{_WORDS})\b| (?P<value>\d+(?:\.\d+)?\b|{_QUOTED}))?"
)


def with_parameters(text: str) -> str:
    """The text with each flag as a parameter, so that `--loss gamma` becomes `loss='gamma'`."""

    def parameter(found: re.Match[str]) -> str:
        if not found["name"]:
            return found[0]
        name = found["name"].replace("-", "_")
        if found["off"]:
            return f"{name}=False"
        value = repr(found["word"]) if found["word"] else found["value"]
        return f"{name}={value}" if value else f"`{name}`"

    return _FLAG.sub(parameter, text.replace("add --task regression", "use a regressor"))


@contextmanager
def errors_with_parameters() -> Iterator[None]:
    try:
        yield
    except SoftwoodError as error:
        if len(error.args) == 1:
            error.args = (with_parameters(error.args[0]),)
        raise


def parameters_section(estimator: Any) -> str:
    """For the docstring of a dataclass whose fields have descriptions, in NumPy's style."""
    hints, lines = get_type_hints(estimator, include_extras=True), ["Parameters", "----------"]
    for each in sorted(fields(estimator), key=lambda each: each.name):
        text = get_args(hints[each.name])[1].description
        # The help of a flag begins with the kind of model that it is for.
        text = re.sub(r"^(Forests|Boundary):? (.)", lambda found: found[2].upper(), text)
        text = with_parameters(re.sub(r" \[default: (.*)]", r" By default \1.", text))
        lines += [f"{each.name} : default={each.default!r}"]
        lines += textwrap.wrap(text, 88, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)
