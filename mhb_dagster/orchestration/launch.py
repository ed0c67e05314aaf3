"""Materializes the assets in this process, on the instance that `mhb ui` opens."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from mhb_dagster.orchestration import partitions
from mhb_dagster.orchestration.definitions import definitions_of
from mhb_dagster.orchestration.names import BUDGET_TAG, Names, grid_key, partition_key
from mhb_dagster.records import Version, digest
from mhb_dagster.steps import extract, score
from mhb_dagster.steps.project import Project, Subject
from mhb_dagster.store.base import file_lock, write_whole

INSTANCE = b"telemetry:\n  enabled: false\nnux:\n  enabled: false\n"
# Capturing output would take the terminal away from the progress bar.
IN_A_TERMINAL = {
    "telemetry": {"enabled": False},
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
}
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def instance_home(project: Project) -> Path:
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen).expanduser()
    settings = project.store.path("dagster/dagster.yaml")
    if not settings.exists():
        write_whole(settings, INSTANCE)
    return settings.parent


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    home = instance_home(project)
    # Processes that create an instance's databases at the same moment crash.
    with file_lock(project.store.path("locks/dagster.lock")):
        instance = dg.DagsterInstance.local_temp(str(home), overrides=IN_A_TERMINAL)
        instance.get_runs(limit=1)
        instance.get_dynamic_partitions("")
    with instance:
        _close_killed_runs(instance, project)
        yield instance


def _command_lock(project: Project, name: str) -> Path:
    return project.store.path(f"locks/commands/{digest(name)}.lock")


def _close_killed_runs(instance: dg.DagsterInstance, project: Project) -> None:
    """A killed command leaves its run started for ever, where it takes a place in Dagster's queue."""
    for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
        if (path := _command_lock(project, run.tags.get(BUDGET_TAG, ""))).exists():
            with suppress(Timeout), FileLock(path, blocking=False):
                instance.report_run_failed(run, "Its command was killed. All that it had bought is stored.")


def materialize(
    project: Project, benchmark: str, model: Version | None, grader: Version | None, scope: str
) -> list[dg.AssetCheckEvaluation]:
    """The dataset, then a model's completions, then a grader's verdicts and scores. Returns the checks that failed."""
    names, failed = Names((), benchmark), []
    definitions = definitions_of(lambda: project, (), None, only=benchmark)
    with open_instance(project) as instance, file_lock(_command_lock(project, project.budget_name)):
        runs: list[tuple[str, str | None]] = [("read", None)]
        if model:
            partitions.add(instance, names.models, [partition_key(model, scope)])
            runs = [("complete", partition_key(model, scope))]
        if model and grader:
            partitions.add(instance, names.graders, [partition_key(grader)])
            runs.append(("grade", grid_key(model, grader, scope)))
        tags = {BUDGET_TAG: project.budget_name}
        try:
            for job, key in runs:
                result = definitions.resolve_job_def(names.name(job)).execute_in_process(
                    QUIET, instance, key, tags=tags
                )
                failed += [check for check in result.get_asset_check_evaluations() if not check.passed]
                if not result.success:
                    raise KeyboardInterrupt
        except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
            if model and grader:
                project.watcher.say("Scoring what is stored.")
                score.score(project, Subject(extract.register(project, benchmark), model, grader), scope)
                score.publish(project)
            raise KeyboardInterrupt from None
    return [check for check in failed if not check.check_name.startswith("gate_")]


def serve(project: Project, port: int) -> None:
    """Becomes `dagster dev`, on loopback."""
    with open_instance(project) as instance:
        for benchmark in project.formats:
            partitions.register(instance, project, Names((), benchmark))
    settings = {"DAGSTER_HOME": str(instance_home(project)), "MHB_CONFIG": str(project.config.path)}
    location = "--module-name", "mhb_dagster.orchestration.location"
    command = [sys.executable, "-m", "dagster", "dev", *location, "--host", "127.0.0.1", "--port", str(port)]
    os.execve(sys.executable, command, os.environ | settings)
