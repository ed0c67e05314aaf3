"""Which tasks a run covers. Each choice is seeded by the task ids alone, so a larger one holds the smaller."""

import re
from collections import defaultdict
from collections.abc import Sequence

from mhb_dagster.errors import UserError, unknown
from mhb_dagster.records import FULL, Task, Version, digest
from mhb_dagster.steps.project import Benchmark, Project

WITH_REFERENCE = "with-reference"
DRAWN = re.compile(r"(trial|sample|preview)-([1-9]\d*)")


def stratified(tasks: Sequence[Task], strata: Sequence[str], seed: str) -> list[Task]:
    """An order whose every beginning has each stratum in proportion."""
    groups = defaultdict(list)
    for task in sorted(tasks, key=lambda task: digest(seed, task.id)):
        groups[tuple(facet.value for facet in task.facets if facet.name in strata)].append(task)
    ranked = [((place + 0.5) / len(group), task) for group in groups.values() for place, task in enumerate(group)]
    return [task for _, task in sorted(ranked, key=lambda pair: pair[0])]


def _term(benchmark: Benchmark, tasks: list[Task], term: str) -> list[Task]:
    if term in (FULL, WITH_REFERENCE):
        return tasks
    if drawn := DRAWN.fullmatch(term):
        # A preview's interval assumes a simple random sample.
        return stratified(tasks, () if drawn[1] == "preview" else benchmark.format.strata, drawn[1])[: int(drawn[2])]
    lenses = {facet.value for task in benchmark.tasks for facet in task.facets if facet.name == "lens"}
    if (lens := term.removeprefix("lens-")) not in lenses:
        raise unknown("lens", lens, lenses)
    return [task for task in tasks if any(facet[:2] == ("lens", lens) for facet in task.facets)]


def terms(benchmark: Benchmark, model: Version, scope: str) -> dict[str, list[Task]]:
    """The tasks of each scope that is scored. `lens-x+sample-500` is bought together, and scored as two."""
    tasks = benchmark.tasks
    if model.source == "reference":
        tasks = [task for task in tasks if task.reference]
        if not tasks:
            raise UserError(f"{benchmark.name} has no replies by people, so there is no model {model.name} for it.")
        if scope == FULL and len(tasks) < len(benchmark.tasks):
            scope = WITH_REFERENCE
    return {term: _term(benchmark, tasks, term) for term in scope.split("+")}


def tasks_in(benchmark: Benchmark, model: Version, scope: str) -> list[Task]:
    return list({task.id: task for tasks in terms(benchmark, model, scope).values() for task in tasks}.values())


def awaits_labels(project: Project, benchmark: Benchmark, scope: str) -> bool:
    """Whether the scope is a lens whose tasks are not known until the labels are bought."""
    lenses = project.config.benchmarks[benchmark.name].lenses
    is_by_label = any(f"lens-{name}" in scope.split("+") and lens.facet for name, lens in lenses.items())
    return is_by_label and bool(benchmark.version.notes["unlabelled"])
