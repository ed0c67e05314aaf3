"""How much of two rubrics for the same conversations is shared, by a labeller's reading of each criterion."""

from collections import Counter

from mhb_dagster.benchmarks import labels
from mhb_dagster.errors import UserError
from mhb_dagster.records import Json, Task
from mhb_dagster.steps import buy, extract, plan
from mhb_dagster.steps.project import Benchmark, Project
from mhb_dagster.steps.replay import Labelling, Stored


class Alignment:
    def __init__(self, project: Project, first: Benchmark, second: Benchmark, labeller: str) -> None:
        by = extract.labeller(project, labeller)
        assert by
        self.project, self.first, self.by, self.names = project, first, by, (first.name, second.name)
        self._others = {task.id: task for task in second.tasks}
        self.tasks = [t for t in first.tasks if t.id in self._others and self._others[t.id].messages == t.messages]
        if not self.tasks or first.name == second.name:
            raise UserError(f"{first.name} and {second.name} are not two rubrics for any one conversation.")

    def weights(self, task: Task, labeller: Stored) -> Counter[str]:
        """Each rubric has half of a task's weight, so that the one with more criteria does not count for more."""
        rubrics = [[c for c in side.criteria if c.points] for side in (task, self._others[task.id])]
        found: Counter[str] = Counter()
        for name, own, other in zip(self.names, rubrics, reversed(rubrics), strict=True):
            for criterion in own:
                relation = labels.relation(labeller, task, criterion, other) or "missing"
                share = abs(criterion.points) / sum(abs(c.points) for c in own) / 2
                found[f"only in {name}" if relation == "only_here" else relation] += share  # type: ignore[assignment]
        return found

    def plan(self) -> list[plan.Line]:
        return plan.labelling(self.project, self.first, self.weights, self.by, self.tasks)

    def shares(self) -> list[Json]:
        """Buys the answers that are not stored."""
        buy.buy(self.project, Labelling(self.by, self.weights), self.tasks, None)
        total: Counter[str] = sum((self.weights(task, self.by) for task in self.tasks), Counter())
        kinds = ["shared", *(f"only in {name}" for name in self.names), "contradictory", "missing"]
        return [{"relation": kind, "weight": total[kind] / len(self.tasks), "tasks": len(self.tasks)} for kind in kinds]
