"""Shows that the marts and the warehouse still follow from the ledger, by building them again elsewhere."""

import copy
from contextlib import ExitStack, suppress

from mhb_dagster.records import Json
from mhb_dagster.steps import score
from mhb_dagster.steps.project import Project, Subject
from mhb_dagster.store import tables, warehouse
from mhb_dagster.store.base import FolderStore
from mhb_dagster.store.marts import Marts, Part, Reader, Workshop, literal


def _differing(workshop: Workshop, table: str, fresh: str, stored: str) -> int:
    """Sums run in no fixed order, so figures are compared to six places."""
    columns = tables.described()[table].columns
    row = (
        f"hash({', '.join(f'round({c.name} + 1e-8 * pi(), 6) + 0' if c.type == 'double' else c.name for c in columns)})"
    )
    sides = f"select {row} as row, 1 as side from {fresh} union all select {row}, -1 from {stored}"
    query = f"select count(*) from (select sum(side) as surplus from ({sides}) group by row) where surplus <> 0"
    return int(workshop.connection.execute(query).fetchall()[0][0])


def _compare(project: Project, fresh: Marts, parts: list[Part], stored: dict[str, Part]) -> list[Json]:
    findings = []
    with fresh.workshop() as workshop, ExitStack() as held:
        is_published = False
        with suppress(warehouse.InUse):
            is_published = held.enter_context(warehouse.attached(project.store, workshop.connection))
        for part in parts:
            owned = " and ".join(f"{column} = {literal(value)}" for column, value in part.identity.items())
            for table, rows in part.rows.items():
                places = {"marts": Reader(project.store, [stored[part.id]] if part.id in stored else []).source(table)}
                places |= {"warehouse": f"(from warehouse.{table} where {owned})"} if is_published else {}
                for place, source in places.items():
                    differing = _differing(workshop, table, Reader(fresh.store, [part]).source(table), source)
                    whose = {"where": place, "table": table, "of": ", ".join(part.identity.values())}
                    findings.append(whose | {"rows": rows, "rows_differing": differing})
    return findings


def verify(project: Project, chosen: list[Subject]) -> list[Json]:
    """One subject at a time, so that memory does not grow with the store."""
    stored, findings = {part.id: part for part in project.marts.whole_parts()}, []
    with project.store.scratch() as folder:
        shadow = copy.copy(project)
        shadow.marts = Marts(FolderStore(folder))
        seen: set[str] = set()
        for subject in chosen:
            score.scores_part(shadow, subject)
            project.forget_ledgers()
            new = [part for part in shadow.marts.parts() if part.id not in seen]
            seen |= {part.id for part in new}
            findings += _compare(project, shadow.marts, new, stored)
    return findings
