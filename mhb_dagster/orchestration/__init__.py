"""Dagster's view of the steps. `build_definitions` is the one entry for other code locations."""

from mhb_dagster.orchestration.definitions import build_definitions

__all__ = ["build_definitions"]
