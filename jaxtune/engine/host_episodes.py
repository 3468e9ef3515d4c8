"""Moved to `hosted.episodes`."""

from jaxtune.engine.hosted.episodes import outcome_of, rows_shape, started

__all__ = ["outcome_of", "rows_shape", "started"]
