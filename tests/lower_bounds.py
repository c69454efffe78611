"""Run tests against the oldest versions that pyproject.toml allows.

    python tests/lower_bounds.py [--only scikit-learn numpy] [-- PYTEST ARGUMENTS]

They are installed in a scratch folder ahead of the current environment, which stays as it is.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def lowest_versions() -> Iterator[tuple[str, str]]:
    """Each name that has a lower bound, with its requirement pinned to that bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    for requirement in map(Requirement, sum(extras, project["dependencies"])):
        wanted = f"{requirement.name}[{','.join(requirement.extras)}]".removesuffix("[]")
        if requirement.marker is None or requirement.marker.evaluate():
            for bound in requirement.specifier:
                if bound.operator == ">=":
                    yield requirement.name, f"{wanted}=={bound.version}"


def main() -> int:
    pins = dict(lowest_versions())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=pins, default=list(pins), metavar="NAME")
    parser.add_argument("pytest", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        install = [sys.executable, "-m", "pip", "install", "--quiet"]
        chosen = [pins[name] for name in options.only]
        chosen.append("pandas")  # the tests need one that suits the NumPy beside it
        print("Installing", *chosen, flush=True)
        if code := subprocess.call([*install, "--target", folder, *chosen]):
            return code
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        # Old libraries warn of their own use of newer ones.
        command = [sys.executable, "-m", "pytest", "-W", "ignore::DeprecationWarning"]
        environment = {**os.environ, "PYTHONPATH": path}
        return subprocess.call([*command, *options.pytest], cwd=ROOT, env=environment)


if __name__ == "__main__":
    sys.exit(main())
