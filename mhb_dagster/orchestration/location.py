"""The code location that `mhb ui` opens."""

import dagster as dg

from mhb_dagster.orchestration import build_definitions

defs = build_definitions(executor=dg.in_process_executor)
