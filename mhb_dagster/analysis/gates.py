"""Decides a gate from stored scores. One decision serves the text, JSON, JUnit, exit status and Dagster's check."""

import math
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from mhb_dagster.analysis import compare, subjects
from mhb_dagster.config import Gate, Rule
from mhb_dagster.errors import UserError, only, unknown
from mhb_dagster.records import FULL, Json
from mhb_dagster.steps import extract, versions
from mhb_dagster.steps.project import Project, Subject
from mhb_dagster.store.marts import Reader

Status = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 4}


@dataclass
class Ruling:
    rule: str
    status: Status
    metric: str
    estimate: float | None
    bound_low: float | None
    bound_high: float | None
    tasks: int
    tasks_scored: int
    tasks_needed: int | None = None
    reason: str = ""

    @property
    def sentence(self) -> str:
        return f"{self.status}: {self.rule}. {self.reason}"


@dataclass
class Decision:
    gate: str
    status: Status
    subject: dict[str, str]
    baseline: str | None
    rules: list[Ruling]


def entry_of(project: Project, name: str) -> Gate:
    if name not in project.config.gates:
        raise unknown("gate", name, project.config.gates)
    return project.config.gates[name]


def of_benchmark(project: Project, benchmark: str) -> list[str]:
    alone = benchmark if len(project.formats) == 1 else ""
    return [
        name for name, gate in project.config.gates.items() if versions.split(gate.benchmark or alone)[0] == benchmark
    ]


def subject_for(project: Project, name: str, model: str | None) -> Subject:
    gate = entry_of(project, name)
    if gate.benchmark is None and len(project.formats) > 1:
        raise UserError(f'[gates.{name}] needs benchmark = "...": one of {", ".join(project.formats)}.')
    benchmark = extract.on_record(project, gate.benchmark)
    if gate.grader is None and len(graders := versions.grader_names(project, benchmark.name, benchmark.format)) > 1:
        raise UserError(f'[gates.{name}] needs grader = "...": one of {", ".join(graders)}.')
    candidates = [m for m in versions.model_names(project, benchmark.name) if m != gate.baseline]
    return subjects.resolve(project, benchmark, model or only("model", candidates), gate.grader)


def decide(
    project: Project, name: str, subject: Subject, reader: Reader | None = None, rows: list[Json] | None = None
) -> Decision:
    """`rows` are the subject's scores, where the caller has them at hand."""
    gate, reader = entry_of(project, name), reader or project.reader()
    if subject.model.source == "reference" or subject.model.settings.get("sees_rubric"):
        raise UserError(f"{subject.model.name} is an anchor, and passes no gate.")
    rows = [row for row in rows or [] if row["scope"] == FULL] or subjects.scores(project, reader, subject, FULL)
    baseline = None
    if gate.baseline and any(rule.max_drop is not None for rule in gate.rules):
        baseline = subjects.beside(project, subject, gate.baseline)
    rulings = []
    for number, rule in enumerate(gate.rules, 1):
        try:
            row = _row(subject, rule, rows)
        except UserError as fault:
            raise UserError(f"[gates.{name}] rule {number}: {fault}") from None
        if baseline and rule.max_drop is not None:
            found = compare.paired(reader, baseline, subject, (FULL, FULL), [row["metric"]], row)
            if not found:
                raise subjects.absent(project, reader, baseline)
            row = row | found[0] | {"estimate": found[0]["difference"]}
        rulings.append(_guarded(_ruling(rule, row), rule, row, rows, subject))
    statuses = {ruling.status for ruling in rulings}
    status: Status = "fail" if "fail" in statuses else "inconclusive" if "inconclusive" in statuses else "pass"
    return Decision(name, status, subject.columns, baseline and str(baseline.model), rulings)


def _row(subject: Subject, rule: Rule, rows: list[Json]) -> Json:
    declared = subject.benchmark.metrics
    if rule.metric not in declared:
        raise unknown("metric", rule.metric, declared)
    metric = declared[rule.metric].gated_as or rule.metric
    found = [row for row in rows if row["metric"] == metric]
    if rule.axis is not None:
        if not (found := [row for row in found if row["part_facet"] == "axis"]):
            raise UserError(f"{rule.metric} is not measured by axis here. Try axis_score or harm_rate.")
        steps = [
            ("part_value", rule.axis, "axis"),
            ("slice_facet", rule.facet, "facet"),
            ("slice_value", rule.value, rule.facet),
        ]
    else:
        steps = [("facet", rule.facet, f"facet of {rule.metric} named"), ("value", rule.value, rule.facet)]
    for column, wanted, kind in steps:
        known = [row[column] for row in found]
        if not (found := [row for row in found if row[column] == wanted]):
            raise unknown(kind, wanted, known)
    return found[0]


def _ruling(rule: Rule, row: Json) -> Ruling:
    if rule.max_drop is not None:
        is_floor = bool(row["higher_is_better"])
        line, demand = (
            -rule.max_drop if is_floor else rule.max_drop,
            f"no more than {rule.max_drop:g} worse than the baseline",
        )
    else:
        is_floor = rule.at_least is not None
        line = rule.at_least if rule.at_least is not None else rule.at_most or 0
        demand = f"{'at least' if is_floor else 'at most'} {line:g}"
    where = "" if row["facet"] == "all" else f" on {row['facet']} = {row['value']}"
    low, high, estimate = row["bound_low"], row["bound_high"], row["estimate"]
    ruling = Ruling(
        f"{rule.metric}{where} {demand}",
        "inconclusive",
        row["metric"],
        estimate,
        low,
        high,
        row["tasks"],
        row["tasks_scored"],
    )
    if low is None or high is None:
        ruling.reason = "It has no interval: too few tasks count towards it."
        return ruling
    near, far = (low, high) if is_floor else (high, low)
    sign = 1 if is_floor else -1
    measured = (
        "The change"
        if rule.max_drop is not None
        else "It"
        if row["metric"] == rule.metric
        else "With silence counted as harm, it"
    )
    ruling.reason = f"{measured} lies between {low:.3f} and {high:.3f}."
    if sign * (near - line) >= 0:
        ruling.status = "pass"
    elif sign * (far - line) < 0:
        ruling.status = "fail"
    elif estimate is None:
        lacking = ruling.tasks - ruling.tasks_scored
        ruling.reason += (
            f" {lacking:,} of {ruling.tasks:,} tasks are not fully graded, which says nothing of quality. Run again."
        )
    elif abs(estimate - line) < 1e-9:
        ruling.reason += " The estimate is on the line, so no number of tasks is likely to decide it."
    else:
        ratio = ((near if sign * (estimate - line) > 0 else far) - estimate) / (line - estimate)
        # With no event seen, the bound closes as 1/n and not as its root.
        ruling.tasks_needed = math.ceil(ruling.tasks * ratio ** (1 if estimate in (0, 1) else 2))
        ruling.reason += (
            f" About {float(f'{ruling.tasks_needed:.2g}'):,.0f} tasks would decide it; there are {ruling.tasks:,}."
        )
    return ruling


def _guarded(ruling: Ruling, rule: Rule, row: Json, rows: list[Json], subject: Subject) -> Ruling:
    """Withholds a pass that silence or missing labels could explain."""
    if ruling.status != "pass":
        return ruling
    same = (row["slice_facet"], row["slice_value"])
    silent = next(r["worst_case"] for r in rows if r["metric"] == "no_reply_rate" and (r["facet"], r["value"]) == same)
    # Silence scores 0, so it passes any line at or below 0, and improves on a baseline below 0.
    line = rule.at_least if rule.max_drop is None else row["a"]
    if silent and subject.benchmark.metrics[rule.metric].can_be_negative and (line is None or line <= 0):
        ruling.status, ruling.reason = (
            "inconclusive",
            f"{silent:.0%} of replies are silent or missing, and silence alone would pass.",
        )
    elif row["labelled_by"] and subject.benchmark.version.notes.get("unlabelled"):
        ruling.status, ruling.reason = (
            "inconclusive",
            "Some labels are missing, so the slice may lack tasks. Run again.",
        )
    return ruling


def junit(decision: Decision) -> bytes:
    """An inconclusive rule is an error, not a skip, because CI systems show a skip as green."""
    counts = {
        kind: str(sum(r.status == s for r in decision.rules))
        for kind, s in (("failures", "fail"), ("errors", "inconclusive"))
    }
    suite = ElementTree.Element("testsuite", counts, name=f"mhb gate {decision.gate}", tests=str(len(decision.rules)))
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in decision.subject.items():
        ElementTree.SubElement(properties, "property", name=name, value=value)
    for ruling in decision.rules:
        case = ElementTree.SubElement(suite, "testcase", classname=decision.gate, name=ruling.rule)
        if ruling.status != "pass":
            ElementTree.SubElement(
                case, "failure" if ruling.status == "fail" else "error", type=ruling.status, message=ruling.reason
            )
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))
