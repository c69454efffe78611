"""Using a softwood server from Python."""

from softwood.client.api import Client
from softwood.client.transport import ServerError

__all__ = ["Client", "ServerError"]
