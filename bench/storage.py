"""A run on S3 against one on a local disk, and one launched from Dagster's UI. S3 needs SeaweedFS's `weed` on PATH."""

import json
import os
import subprocess
import time

from bench.rig import FULL_SIZE, MHB, rig, row
from tests import services


def s3():
    with rig(FULL_SIZE, "--latency", "1") as made, services.s3(made.path) as variables:
        env, found = variables | {"XDG_CACHE_HOME": str(made.path / "cache")}, {}
        for store in (".mhb", "s3://evals/mhb"):
            made.save(store=store)
            timing = made.timed(MHB, "run", env=env)
            query = "select count(*) / (max(epoch(called_at)) - min(epoch(called_at) - seconds)) as rate from calls where ledger like 'verdicts%'"
            asked = subprocess.run(
                [MHB, "sql", "--json", query], cwd=made.path, env=os.environ | env, capture_output=True, check=True
            )
            found[store] = (
                f"{json.loads(asked.stdout)[0]['rate']:.0f} verdicts a second; the whole run {timing}; `mhb scores` {made.timed(MHB, 'scores', env=env)}"
            )
        row("Local disk", found[".mhb"])
        row("S3", found["s3://evals/mhb"])


def backfill():
    launch = "mutation($assets: [AssetKeyInput!]) { launchPartitionBackfill(backfillParams: {allPartitions: true, assetSelection: $assets}) { ... on LaunchBackfillSuccess { backfillId } } }"
    for tasks in (20, FULL_SIZE):
        [port] = services.free_ports(1)
        with rig(tasks) as made, services.running(made.path / "ui.log", MHB, "ui", "--port", port, cwd=made.path):
            started = time.monotonic()
            nodes = services.until(
                lambda port=port: services.graphql(port, "{ assetNodes { assetKey { path } } }")["assetNodes"]
            )
            opened = time.monotonic()
            services.graphql(port, launch, assets=[node["assetKey"] for node in nodes])
            services.until(lambda made=made: (made.path / ".mhb/warehouse.duckdb").exists(), 600)
            row(
                f"`mhb ui`, and a backfill of all assets on {tasks:,} tasks",
                f"opens in {opened - started:.0f} s; {time.monotonic() - opened:.0f} s",
            )
