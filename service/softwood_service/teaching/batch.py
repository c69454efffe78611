"""The former home of `Batch`."""

from softwood_service.teaching.verbs.teach import Batch

__all__ = ["Batch"]
