"""Run GPU profilers, normalize their output and publish immutable flat profiles."""

from flatprof.errors import FlatprofError
from flatprof.store.profile import Profile, load

__all__ = ["FlatprofError", "Profile", "load"]
