"""The former name of verbs/teach.py."""

from softwood_service.teaching.verbs.teach import teach

__all__ = ["teach"]
