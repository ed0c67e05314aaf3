"""One sensor that only lists versions, and one, off by default, that buys what they lack."""

from collections.abc import Callable, Iterator

import dagster as dg

from mhb_dagster.errors import UserError
from mhb_dagster.orchestration import partitions
from mhb_dagster.orchestration.names import BUDGET_TAG, Names, grid_key, partition_key
from mhb_dagster.records import digest
from mhb_dagster.steps import extract
from mhb_dagster.steps.project import Project


def version_sensor(load: Callable[[], Project], names: Names, benchmarks: list[Names]) -> dg.SensorDefinition:
    @dg.sensor(name=names.name("mhb", "versions"), default_status=dg.DefaultSensorStatus.RUNNING)
    def list_versions(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Adds a partition for each model and grader version. It calls nothing."""
        project = load()
        for benchmark in benchmarks:
            if benchmark.benchmark in project.formats:
                partitions.register(context.instance, project, benchmark)
        return dg.SkipReason("The partitions are up to date.")

    return list_versions


def _made_for(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None) -> object:
    """The benchmark version that a partition was last materialized for."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
    for record in instance.fetch_materializations(wanted, limit=1).records:
        if (made := record.asset_materialization) and "benchmark_version" in made.metadata:
            return made.metadata["benchmark_version"].value
    return None


def _missing(instance: dg.DagsterInstance, project: Project, names: Names) -> Iterator[dg.RunRequest]:
    """The next step of each partition: the checked dataset, then its completions, then its scores and gates."""
    assert names.benchmark
    name, version = names.benchmark, extract.extract(project, names.benchmark).version.id

    def request(job: str, partition: str | None = None) -> dg.RunRequest:
        # The key asks once. A run that the cap stopped must not be started again with a fresh cap.
        key, tags = digest(names.name(job), version, partition and str(partition)), {BUDGET_TAG: project.budget_name}
        return dg.RunRequest(key, tags=tags, job_name=names.name(job), partition_key=partition)

    if _made_for(instance, names.key("tasks"), None) != version:
        yield request("read")
        return
    partitions.register(instance, project, names)
    models, graders = partitions.current(project, name)
    for model in models:
        if _made_for(instance, names.key("completions"), partition_key(model)) != version:
            yield request("complete", partition_key(model))
            continue
        for grader in (g for g in graders if g.source != "import"):
            if _made_for(instance, names.key("scores"), grid_key(model, grader)) != version:
                yield request("grade", grid_key(model, grader))


def automation_sensor(
    load: Callable[[], Project], names: Names, benchmarks: list[Names], jobs: list[dg.JobDefinition]
) -> dg.SensorDefinition:
    @dg.sensor(name=names.name("mhb", "automation"), jobs=jobs, default_status=dg.DefaultSensorStatus.STOPPED)
    def automate(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        """Materializes the missing partitions of current models and graders. It spends money, up to max_usd a tick."""
        project = load()
        for benchmark in benchmarks:
            try:
                yield from _missing(context.instance, project, benchmark)
            except UserError as fault:
                context.log.error(f"{benchmark.benchmark} is left alone: {fault}")

    return automate
