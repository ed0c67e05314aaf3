"""Every version that the store has seen, with its settings, and each dataset by its hash."""

import time
from dataclasses import asdict
from functools import cached_property
from hashlib import blake2b

import orjson

from mhb_dagster.errors import UserError
from mhb_dagster.records import Criterion, Facet, Json, Task, Version, digest
from mhb_dagster.store.base import Store


class Catalog:
    def __init__(self, store: Store) -> None:
        self.store = store

    @cached_property
    def entries(self) -> dict[str, Json]:
        return self.store.read_all("catalog")

    def reload(self) -> None:
        self.__dict__.pop("entries", None)

    def versions(self, kind: str, name: str | None = None) -> list[Version]:
        """Oldest first."""
        entries = sorted(self.entries.values(), key=lambda entry: entry["registered_at"])
        return [
            Version(kind, entry["name"], entry["id"], entry["settings"], entry["notes"])
            for entry in entries
            if entry["kind"] == kind and name in (None, entry["name"])
        ]

    def register(self, version: Version, as_latest: bool = False) -> None:
        name = f"catalog/{version.kind}/{version.id}-{digest(version.name, size=6)}.json"
        is_latest = self.versions(version.kind, version.name)[-1:] == [version]
        if name not in self.entries or (as_latest and not is_latest):
            self.entries[name] = asdict(version) | {"registered_at": time.time()}
            self.store.write(name, self.entries[name])

    def keep_dataset(self, tasks: list[Task]) -> str:
        content = b"".join(orjson.dumps(_stored(task), option=orjson.OPT_SORT_KEYS) + b"\n" for task in tasks)
        dataset = blake2b(content, digest_size=16).hexdigest()
        if not self.store.sizes(f"datasets/{dataset}"):
            self.store.write(f"datasets/{dataset}/tasks.jsonl", content)
        return dataset

    def tasks(self, dataset: str) -> list[Task]:
        name = f"datasets/{dataset}/tasks.jsonl"
        content = self.store.fetch([name])[0].read_bytes()
        if blake2b(content, digest_size=16).hexdigest() != dataset:
            raise UserError(f"{self.store.url}/{name} no longer matches its hash. Restore it from a copy.")
        return [_task(orjson.loads(line)) for line in content.splitlines()]


def _stored(task: Task) -> Json:
    criteria = [[c.text, c.points, _pairs(c.facets), _ordered(c.scale), c.audit, c.details] for c in task.criteria]
    fields = {"id": task.id, "messages": task.messages, "reference": task.reference, "details": task.details}
    return fields | {"facets": _pairs(task.facets), "criteria": criteria}


def _pairs(facets: list[Facet]) -> list[list[str | None]]:
    return [list(facet) for facet in dict.fromkeys(facets)]


def _ordered(scale: dict[str, float | None] | None) -> list[tuple[str, float | None]] | None:
    return list(scale.items()) if scale else None


def _task(row: Json) -> Task:
    criteria = [
        Criterion(text, points, [Facet(*f) for f in facets], dict(scale) if scale else None, audit, details)
        for text, points, facets, scale, audit, details in row["criteria"]
    ]
    facets = [Facet(*facet) for facet in row["facets"]]
    return Task(row["id"], row["messages"], criteria, facets, row["reference"], row["details"])
