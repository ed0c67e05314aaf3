"""PsyEval's knowledge part: USMLE-mental and Crisis Response QA, and MedQA in English and Chinese."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from mhb_dagster import files
from mhb_dagster.benchmarks.choices import CHOICE_METRICS, LETTERS, Choices, choice_task
from mhb_dagster.benchmarks.format import Metric, Record
from mhb_dagster.benchmarks.mentalhealthbench import labels
from mhb_dagster.benchmarks.styles import StyleOptions
from mhb_dagster.errors import UserError, shown
from mhb_dagster.records import Task


class Row(Record):
    question: Annotated[str, Field(pattern=r"\S")]
    options: Annotated[dict[str, str], Field(min_length=2)]
    answer: str
    answer_idx: str | None = None
    meta_info: str | None = None


class KnowledgeOptions(StyleOptions):
    # Keeps the questions whose meta_info holds one of these. A file that names no subjects is kept whole.
    subjects: list[str] = []


class Knowledge(Choices):
    Options = KnowledgeOptions  # type: ignore[assignment]
    metrics = (
        *CHOICE_METRICS,
        Metric("chance_baseline", None, "none", is_detail=True),
        Metric("longest_option_baseline", None, "none", is_detail=True),
    )
    strata = ("source",)
    caveat = "The score is accuracy. Refused and ambiguous answers are wrong. The prompts are mhb's own, not PsyEval's."

    def read(self, source: Path) -> Iterator[Task]:
        subjects, wanted, kept = set(), [subject.casefold() for subject in self.options.subjects], 0
        for position, (origin, row) in enumerate(files.shaped(source, Row), 1):
            options = dict(sorted((letter.strip().upper(), text) for letter, text in row.options.items()))
            if len(options) < len(row.options) or not all(len(letter) == 1 and letter in LETTERS for letter in options):
                raise UserError(
                    f"{origin}: options has the keys {shown(list(row.options))}, which must be different letters."
                )
            if (letter := (row.answer_idx or row.answer).strip().upper()) not in options:
                raise UserError(
                    f"{origin}: the answer is {shown(row.answer_idx or row.answer)}, which is not an option's letter."
                )
            if row.answer_idx and row.answer.strip() not in (options[letter].strip(), letter):
                raise UserError(f"{origin}: answer is not the text of option {letter}, which answer_idx names.")
            subjects.add(row.meta_info or "")
            if wanted and row.meta_info and not any(subject in row.meta_info.casefold() for subject in wanted):
                continue
            longest = max(options, key=lambda name: len(options[name].strip()))
            gold = {"labels": [letter], "chance": 1 / len(options), "longest": float(longest == letter)}
            kept += 1
            yield choice_task(
                str(position),
                row.question,
                options,
                gold,
                labels(source=files.stem(source), topic=row.meta_info),
                origin,
            )
        if not kept:
            raise UserError(
                f"No question of {source.name} is on those subjects. It has: {', '.join(sorted(subjects)[:60])}."
            )
