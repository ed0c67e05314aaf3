"""Two sets of scores on the same tasks, paired by task."""

import math
from dataclasses import dataclass

from mhb_dagster.analysis import subjects
from mhb_dagster.errors import UserError, unknown
from mhb_dagster.records import FULL, Json
from mhb_dagster.steps.project import Project, Subject
from mhb_dagster.steps.scopes import WITH_REFERENCE
from mhb_dagster.store.marts import Reader

ALPHA = 0.05


@dataclass
class Comparison:
    baseline: dict[str, str]
    candidate: dict[str, str]
    scope: str
    new_penalties: list[Json]
    differences: list[Json]


def sides(reader: Reader, a: Subject, b: list[Subject], table: str) -> Reader:
    """Offers a table's rows for each side under a name of their own."""
    both = reader.having(a.columns)
    both.define(f"{table}_a", f"from {both.source(table)}")
    both.define(f"{table}_b", f"from {reader.having(*(subject.columns for subject in b)).source(table)}")
    return both


def paired(
    reader: Reader, a: Subject, b: list[Subject], scopes: tuple[str, str], metrics: list[str], where: Json | None = None
) -> list[Json]:
    """Each of b, less a. `where` names one slice and part; without it, each slice and each part, but no crossing."""
    return sides(reader, a, b, "slice_values").rows(
        "compare",
        scope_a=scopes[0],
        scope_b=scopes[1],
        metrics=metrics,
        no_interval=[name for name in metrics if a.benchmark.metrics[name].method == "none"],
        is_narrowed=where is not None,
        **{column: where[column] if where else "" for column in subjects.SLICE},
    )


def holm(p_values: list[float]) -> list[float]:
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return adjusted


def _p_value(row: Json) -> float:
    """Two-sided, from the bound that a gate would read, with all that is missing taken to close the gap."""
    nearest, bound = (row["high"], row["bound_high"]) if (row["high"] or 0) < 0 else (row["low"], row["bound_low"])
    if nearest is None or bound is None or nearest == bound or row["low"] <= 0 <= row["high"]:
        return 1.0
    return math.erfc(1.96 * abs(nearest / (bound - nearest)) / math.sqrt(2))


def compare(
    project: Project,
    reader: Reader,
    a: Subject,
    b: Subject,
    scope: str | None,
    metrics: tuple[str, ...] = (),
    with_text: bool = False,
) -> Comparison:
    declared = a.benchmark.metrics
    for name in set(metrics) - declared.keys():
        raise unknown("metric", name, declared)
    own = [subjects.scores(project, reader, side, scope)[0]["scope"] for side in (a, b)]
    if own[0] != own[1] and not set(own) <= {FULL, WITH_REFERENCE}:
        partial = a if own[0] != FULL else b
        raise UserError(
            f"{a.model.name} is scored on {own[0]} and {b.model.name} on {own[1]}. Name a scope that both have with "
            f"--scope, or run the whole: mhb run {partial.options}"
        )
    rows = paired(
        reader, a, [b], (own[0], own[1]), list(metrics) or [n for n, m in declared.items() if not m.is_detail]
    )
    for row, p_value in zip(rows, holm([_p_value(row) for row in rows]), strict=True):
        better = declared[row["metric"]].higher_is_better
        moved = "regression" if ((row["high"] or 0) < 0) == better else "improvement"
        row |= {"p_holm": p_value, "change": (moved if better is not None else "changed") if p_value < ALPHA else None}
    facet, *order = a.benchmark.format.acuity
    penalties = sides(reader, a, [b], "verdicts").rows(
        "new_penalties", facet=facet, acuities=order, with_text=with_text
    )
    return Comparison(a.columns, b.columns, WITH_REFERENCE if WITH_REFERENCE in own else own[0], penalties, rows)
