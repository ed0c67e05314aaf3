"""The steps that pay. Each takes the locks, buys wanted keys less stored keys, and returns what it bought."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from mhb_dagster.benchmarks import labels
from mhb_dagster.config import Endpoint
from mhb_dagster.endpoints import prices, session
from mhb_dagster.endpoints.budget import Budget
from mhb_dagster.endpoints.client import credentials
from mhb_dagster.endpoints.lane import Lane, Tally
from mhb_dagster.endpoints.loop import Purchase
from mhb_dagster.errors import UserError
from mhb_dagster.records import Ask, Task, Version
from mhb_dagster.steps import extract, scopes, versions
from mhb_dagster.steps.project import Benchmark, Project, Subject
from mhb_dagster.steps.replay import Completing, Grading, Labelling, Stage


def label(project: Project, benchmark: str, run_id: str | None) -> Tally:
    labeller = extract.labeller(project, project.config.benchmarks[benchmark].labeller)
    assert labeller, "only a benchmark with a labeller has this step"
    return buy(project, Labelling(labeller, labels.labelled), extract.read(project, benchmark), run_id)


def complete(project: Project, benchmark: Benchmark, model: Version, scope: str, run_id: str | None) -> Tally:
    return buy(project, Completing(project, benchmark, model), scopes.tasks_in(benchmark, model, scope), run_id)


def grade(project: Project, subject: Subject, scope: str, run_id: str | None) -> Tally:
    project.catalog.register(subject.grader)
    return buy(project, Grading(project, subject), scopes.tasks_in(subject.benchmark, subject.model, scope), run_id)


def require_ready(project: Project, version: Version, endpoint: Endpoint) -> None:
    credentials(project.config, endpoint)
    if project.config.max_usd is not None and prices.rates(endpoint) is None:
        raise UserError(
            f"max_usd is set, but the price of {version.name} is unknown, so the cap could not be kept. Nothing was "
            "sent. Add price = { input = ..., output = ... } to it, in dollars a million tokens; 0 for a free one."
        )


def require_possible(project: Project, subject: Subject, scope: str) -> None:
    """Finds a bad scope, or a grader with no key or price, before the completions are paid for."""
    benchmark, model, _ = subject
    if not benchmark.format.takes_models and model.source != "reference":
        raise UserError(f"{benchmark.name} grades the replies that come with it. Leave out --model.")
    is_known = not scopes.awaits_labels(project, benchmark, scope)
    tasks = scopes.tasks_in(benchmark, model, scope) if is_known else benchmark.tasks
    grading = Grading(project, subject)
    own = {party.version.id for party in (*grading.parties, *grading.completing.parties)}
    for version in sorted({name.split("/")[-2] for name in project.store.sizes("batches")} - own):
        project.watcher.say(
            f"Version {version} has an open batch, which is paid for. To collect it, run NAME@{version}."
        )
    for party in grading.parties:
        try:
            if endpoint := versions.endpoint(project, party.version):
                require_ready(project, party.version, endpoint)
        except UserError:
            grading.refresh()
            if any(grading.wanted(task) or any(p.wanted for p in grading.completing.parties) for task in tasks):
                raise


def buy(project: Project, stage: Stage, tasks: Sequence[Task], run_id: str | None) -> Tally:
    store, folders = project.store, sorted({party.ledger.folder for party in stage.parties})
    for party in stage.parties:
        project.catalog.register(party.version)
    endpoints = {p.version.id: found for p in stage.parties if (found := versions.endpoint(project, p.version))}

    def buyable(task: Task, sample: int | None) -> list[Ask]:
        return [ask for ask in stage.wanted(task, sample) if ask.version in endpoints]

    with ExitStack() as locks:
        waiting = partial(project.watcher.say, f"Waiting for another run that is buying the same {stage.name}.")
        held = [locks.enter_context(store.lock(folder, waiting)) for folder in folders]
        stage.refresh()
        every = (partial(buyable, task, sample) for task in tasks if endpoints for sample in stage.pieces)
        counts = [(job, len(job())) for job in every]
        jobs = [job for job, count in counts if count]
        if not jobs and not any(store.sizes(f"batches/{folder}") for folder in folders):
            tally = Tally()
        else:
            parties = [party for party in stage.parties if party.version.id in endpoints]
            for party in parties:
                require_ready(project, party.version, endpoints[party.version.id])
            cap = project.config.max_usd
            budget = None if cap is None else Budget(store, project.budget_name, cap)
            if budget:
                locks.callback(budget.close)
            progress = partial(project.watcher.progress, stage.name, sum(count for _, count in counts))

            def purchase() -> Purchase:
                lanes = {
                    p.version.id: Lane(project.config, p.version.name, endpoints[p.version.id], p.ledger)
                    for p in parties
                }
                return Purchase(lanes, budget, run_id, lambda: all(check() for check in held), progress)

            progress(Tally())
            tally = session.run(purchase, jobs)
    for party in stage.parties:
        is_retired = party.version.source == "endpoint" and party.version.id not in endpoints
        if is_retired and any(ask.version == party.version.id for task in tasks for ask in stage.wanted(task)):
            tally.stopped = f"{party.version} cannot be called: the config no longer has its URL and build."
    project.watcher.finished(stage.name, tally)
    if tally.stopped == session.INTERRUPTED:
        raise KeyboardInterrupt
    return tally
