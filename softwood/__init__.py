"""Load trained soft forests and boundary trees; predict, explain and teach without torch."""

from softwood.client import Client
from softwood.data.strange import DataWarning
from softwood.errors import SoftwoodError
from softwood.loading import load
from softwood.model import Model

__all__ = ["Client", "DataWarning", "Model", "SoftwoodError", "load"]
