"""The code location for `dagster dev`. It reads mhb.toml from the working folder, or from MHB_CONFIG."""

from mhb_dagster.orchestration.location import defs

__all__ = ["defs"]
