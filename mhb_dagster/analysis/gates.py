"""Decides a gate from stored scores. One decision serves the text, JSON, JUnit, exit status and Dagster's check."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from mhb_dagster.analysis import compare, subjects
from mhb_dagster.config import Gate, Rule
from mhb_dagster.errors import UserError, only, unknown
from mhb_dagster.records import FULL, Json, Version
from mhb_dagster.steps import extract, versions
from mhb_dagster.steps.project import Benchmark, Project, Subject
from mhb_dagster.store.marts import Reader

Status = Literal["pass", "fail", "inconclusive"]
WORST_FIRST = ("fail", "inconclusive", "pass")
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


def decide(project: Project, name: str, subject: Subject) -> Decision:
    if subject.anchor:
        raise UserError(f"{subject.model.name} is an anchor, and passes no gate.")
    reader = project.reader()
    if not (decided := decide_each(project, reader, name, [subject])):
        raise subjects.absent(project, reader, subject)
    return decided[subject.model]


def decide_each(project: Project, reader: Reader, name: str, chosen: list[Subject]) -> dict[Version, Decision]:
    """For models of one benchmark under one grader. Anchors, and those with no full scores, are left out."""
    gate, benchmark = entry_of(project, name), chosen[0].benchmark
    metrics = [_metric(benchmark, rule, f"[gates.{name}] rule {n}") for n, rule in enumerate(gate.rules, 1)]
    scores = defaultdict(list)
    query = "from scores where scope = 'full' and anchor is null and metric in $metrics"
    for row in reader.having(*(s.columns for s in chosen)).rows(
        query, metrics=[*metrics, "no_reply_rate", "left_out_rate"]
    ):
        scores[row["model"], row["model_version"]].append(row)
    if not (chosen := [subject for subject in chosen if (subject.model.name, subject.model.id) in scores]):
        return {}
    baseline = None
    if gate.baseline and any(rule.max_drop is not None for rule in gate.rules):
        baseline = subjects.beside(project, chosen[0], gate.baseline)
    rulings = defaultdict(list)
    for number, (rule, metric) in enumerate(zip(gate.rules, metrics, strict=True), 1):
        try:
            rows = {owner: _row(rule, metric, own) for owner, own in scores.items()}
        except UserError as fault:
            raise UserError(f"[gates.{name}] rule {number}: {fault}") from None
        if baseline and rule.max_drop is not None:
            changes = compare.paired(reader, baseline, chosen, (FULL, FULL), [metric], next(iter(rows.values())))
            if len(changes) < len(rows):
                raise subjects.absent(project, reader, baseline)
            for change in changes:
                rows[change["model"], change["model_version"]] |= change | {"estimate": change["difference"]}
        for owner, row in rows.items():
            lacks_labels = bool(row["labelled_by"] and benchmark.version.notes.get("unlabelled"))
            rulings[owner].append(_ruling(rule, row, _unseen(benchmark, row, scores[owner]), lacks_labels))
    decisions = {}
    for subject in chosen:
        own = rulings[subject.model.name, subject.model.id]
        status = min((ruling.status for ruling in own), key=WORST_FIRST.index)
        decisions[subject.model] = Decision(name, status, subject.columns, baseline and str(baseline.model), own)
    return decisions


def _metric(benchmark: Benchmark, rule: Rule, place: str) -> str:
    declared = benchmark.metrics
    if rule.metric not in declared:
        raise UserError(f"{place}: {unknown('metric', rule.metric, declared)}")
    if rule.max_drop is not None and declared[rule.metric].higher_is_better is None:
        raise UserError(f"{place}: neither direction of {rule.metric} is the better one, so use at_least or at_most.")
    return declared[rule.metric].gated_as or rule.metric


def _row(rule: Rule, metric: str, rows: list[Json]) -> Json:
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
    return dict(found[0])


def _ruling(rule: Rule, row: Json, unseen: float, lacks_labels: bool) -> Ruling:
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
        if sign * (near - line) < unseen:
            ruling.reason += (
                f" But {unseen:.0%} is silent or left out, and counted against the model that could miss the line."
            )
        elif lacks_labels:
            ruling.reason += " But some labels are missing, so the slice may lack tasks. Run again."
        else:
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


def _unseen(benchmark: Benchmark, row: Json, rows: list[Json]) -> float:
    """The share of the slice that the figure says nothing of: conversations left out, and silence that it favours."""
    kinds = {"left_out_rate", *["no_reply_rate"] * benchmark.metrics[row["metric"]].favours_silence} - {row["metric"]}
    same = row["slice_facet"], row["slice_value"]
    return float(sum(r["worst_case"] for r in rows if r["metric"] in kinds and (r["facet"], r["value"]) == same))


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
