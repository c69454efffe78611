"""Teaching served boundary models: the example store, and the followers that keep up with it."""

from softwood_service.teaching.follower import Follower
from softwood_service.teaching.following import Teaching
from softwood_service.teaching.taught import Taught

__all__ = ["Follower", "Taught", "Teaching"]
