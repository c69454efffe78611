"""Load trained soft forests and boundary trees; predict, explain and teach without torch."""

from softwood import pickles
from softwood.client import Client
from softwood.errors import DataWarning, SoftwoodError, StagedWarning
from softwood.loading import load, loads
from softwood.model import Model

__all__ = ["Client", "DataWarning", "Model", "SoftwoodError", "StagedWarning", "load", "loads"]

pickles.install()
