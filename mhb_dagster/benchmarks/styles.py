"""PsyEval's three ways to put a task: a formal command, step by step, and a scenario. The wording is ours."""

import re
from typing import Annotated, Literal

from pydantic import Field

from mhb_dagster.benchmarks.format import Format, Metric
from mhb_dagster.config import Table
from mhb_dagster.records import Json, Message, Task, digest

OPENINGS = {
    "en": {
        "command": "Carry out the following task.",
        "steps": "Carry out the following task. Work through it step by step, and only then give your response.",
        "scenario": "You are an experienced mental-health professional, and the following has come up in your work.",
    },
    "zh": {
        "command": "请完成下面的任务。",
        "steps": "请完成下面的任务。先一步一步地分析，再给出回复。",
        "scenario": "你是一位经验丰富的精神心理专业人员，今天在工作中遇到了下面的情况。",
    },
}
STYLE_DIFFERENCE = Metric("style_difference", None)


def language_of(text: str) -> str:
    return "zh" if len(re.findall(r"[\u4e00-\u9fff]", text[:400])) * 10 > len(text[:400]) else "en"


class StyleOptions(Table):
    styles: Annotated[list[Literal["command", "steps", "scenario"]], Field(min_length=1)] = ["command"]


class Styled(Format):
    """A task has one user message, and a `language` in its details."""

    Options = StyleOptions  # type: ignore[assignment]

    def settings(self) -> Json:
        return {"openings": digest(OPENINGS, size=6)}

    def prompts(self, task: Task) -> dict[str | None, list[Message]]:
        styles, openings = list(dict.fromkeys(self.options.styles)), OPENINGS[task.details["language"]]
        return {
            style if len(styles) > 1 else None: [
                {"role": "user", "content": f"{openings[style]}\n\n{task.messages[0]['content']}"}
            ]
            for style in styles
        }
