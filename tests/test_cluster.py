"""The deployment of docs/cluster.md, on real Postgres, Redis and S3, with two workers that share no disk."""

import os
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import pytest

from mhb_dagster.orchestration.names import grid_key, partition_key
from tests import filler, services
from tests.services import graphql, running, until

pytestmark = pytest.mark.cluster
BIN, DEPLOYMENT = Path(sys.executable).parent, Path(__file__).parent.parent / "docs" / "cluster"
IN_FLIGHT = 4
LAUNCH = """mutation($by: [PartitionsByAssetSelector]) { launchPartitionBackfill(backfillParams: {partitionsByAssets: $by}) {
  ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }"""


def true_score(user, model):
    earned = []
    for task in user.tasks:
        items = task["rubric_items"]
        for request, used in user.provider.replies:
            if (request.model, request.text) == (model, f"Task {task['id']}."):
                points = sum(item["points"] for item in items if item["criterion_text"][5:] in used)
                earned.append(max(points, 0) / sum(max(item["points"], 0) for item in items))
    assert len(earned) == 4 * len(user.tasks)
    return fmean(earned)


def test_a_backfill_survives_the_death_of_a_worker(user, provider, monkeypatch):
    user.tasks, provider.latency, folder = filler.tasks(10), 0.1, user.path
    user.config |= {"store": "s3://evals/mhb", "models": {}, "graders": {}}
    for quality in (30, 60, 90):
        user.add_model(f"bot{quality}", f"bot-{quality}")
    for name in ("first", "second"):
        user.add_grader(name, f"{name}-judge", max_concurrency=IN_FLIGHT)
    user.save()
    with ExitStack() as stack:
        for service in (services.s3, services.redis, services.postgres):
            for name, value in stack.enter_context(service(folder)).items():
                monkeypatch.setenv(name, value)

        def machine(name, *command):
            home = shutil.copytree(DEPLOYMENT, folder / name)
            for file in ("mhb.toml", "tasks.jsonl"):
                shutil.copy(folder / file, home)
            own = {
                "DAGSTER_HOME": home,
                "XDG_CACHE_HOME": home / "cache",
                "MHB_CONFIG": home / "mhb.toml",
                "PYTHONPATH": home,
            }
            env = os.environ | {key: str(value) for key, value in own.items()} | {"REDELIVER_AFTER_SECONDS": "20"}
            return stack.enter_context(
                running(folder / f"{name}.log", BIN / command[0], *command[1:], cwd=home, env=env)
            )

        [port] = services.free_ports(1)
        machine("control", "dagster", "dev", "-m", "location", "-h", "127.0.0.1", "-p", port)
        workers = [
            machine(name, "celery", "-A", "dagster_celery.app", "worker", "-c", 1, "-n", f"{name}@test")
            for name in ("a", "b")
        ]
        project = user.project()
        grid = [
            user.subject(project, model, grader) for model in user.config["models"] for grader in user.config["graders"]
        ]
        listed = '{ assetNodeOrError(assetKey: {path: ["mentalhealthbench", "verdicts"]}) { ... on AssetNode { partitionKeys } } }'
        until(lambda: len(graphql(port, listed)["assetNodeOrError"].get("partitionKeys", [])) == 6)

        def selected(path, keys):
            return {"assetKey": {"path": path}} | (
                {"partitions": {"ranges": [{"start": key, "end": key} for key in keys]}} if keys else {}
            )

        cells = [str(grid_key(subject.model, subject.grader)) for subject in grid]
        assets = [selected(["mentalhealthbench", "completions"], {partition_key(subject.model) for subject in grid})]
        assets += [
            selected(["mentalhealthbench", table], cells)
            for table in ("verdicts", "completion_scores", "task_scores", "slice_values", "scores")
        ]
        assets += [selected([table], None) for table in ("warehouse", "audit_trail", "agreement")]
        launched = graphql(port, LAUNCH, by=assets)["launchPartitionBackfill"]
        assert "backfillId" in launched, launched

        def buying_verdicts(name):
            return any(
                path.stat().st_size for path in (folder / name / "cache").glob("mhb/*/ledger/verdicts/*/*/*.jsonl")
            )

        until(lambda: provider.counts["judge"] > 20 and buying_verdicts("a"), 240)
        os.killpg(workers[0].pid, signal.SIGKILL)
        status = f'{{ partitionBackfillOrError(backfillId: "{launched["backfillId"]}") {{ ... on PartitionBackfill {{ status }} }} }}'
        ended = until(
            lambda: (now := graphql(port, status)["partitionBackfillOrError"]["status"]) != "REQUESTED" and now, 400
        )

        assert ended == "COMPLETED_SUCCESS"
        user.mhb("verify")
        assert user.sql("select count(*) > 0 from mhb_parts") == [(True,)]
        for subject in grid:
            found = user.figure("score", "all", "all", "--model", subject.model.name, "--grader", subject.grader.name)
            assert found == pytest.approx(true_score(user, subject.model.settings["model"]))
        wanted = 6 * 4 * sum(len(task["rubric_items"]) for task in user.tasks)
        assert user.sql("select count(*) from calls where ledger like 'verdicts%'") == [(wanted,)]
        assert wanted < provider.counts["judge"] <= wanted + IN_FLIGHT
