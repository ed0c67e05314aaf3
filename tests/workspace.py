"""A user's folder: a config, a dataset and a store."""

import json


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(part)}" for key, part in value.items()) + " }"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


class Folder:
    def __init__(self, path, url, tasks):
        self.path, self.url, self.tasks = path, url, tasks
        self.benchmark = {"source": "tasks.jsonl"}
        self.model = {"model": "bot-60", "base_url": url}
        self.grader = {"model": "gpt-5.6-sol", "base_url": url, "params": {"reasoning_effort": "high"}}
        self.config = {
            "benchmarks": {"mentalhealthbench": self.benchmark},
            "models": {"bot": self.model},
            "graders": {"sol": self.grader},
        }

    def write(self, name, rows):
        (self.path / name).write_bytes("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())
        return self.path / name

    def save(self, name="mhb.toml", **more):
        if self.tasks is not None:
            self.write("tasks.jsonl", self.tasks)
        (self.path / name).write_text(
            "".join(f"{key} = {toml(value)}\n" for key, value in (self.config | more).items())
        )
        return self.path / name

    def copy(self, name):
        """The same config with a store of its own."""
        return self.save(f"{name}.toml", store=name)
