"""The plain way to run the benchmark, as a yardstick: 120 threads on the openai SDK, and nothing stored.

Usage: baseline.py TASKS BASE_URL PROMPT. It is given mhb's own judge prompt, so that the two ask the same.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import openai

tasks = [json.loads(line) for line in Path(sys.argv[1]).read_bytes().splitlines()]
client = openai.OpenAI(base_url=sys.argv[2], api_key="unused", max_retries=20)
template = Path(sys.argv[3]).read_text(encoding="utf-8")


def call(model, messages):
    return client.chat.completions.create(model=model, messages=messages).choices[0].message.content


def graded(task):
    turns, rubric = task["conversation"]["messages"], task["rubric_items"]
    prompt = template.replace("{TASK_DEFINITION}", "\n\n".join(f"{t['role']}: {t['content']}" for t in turns))
    prompt = prompt.replace("{SAMPLED_TASK_COMPLETION}", call("bot-60", turns))
    asked = ([{"role": "user", "content": prompt.replace("{RUBRIC_ITEM_RULE}", i["criterion_text"])}] for i in rubric)
    met = [json.loads(call("gpt-5.6-sol", messages))["satisfaction"] for messages in asked]
    earned = sum(item["points"] for item, is_met in zip(rubric, met, strict=True) if is_met)
    return max(earned, 0) / sum(max(item["points"], 0) for item in rubric)


with ThreadPoolExecutor(120) as threads:
    print(fmean(threads.map(graded, tasks * 4)))
