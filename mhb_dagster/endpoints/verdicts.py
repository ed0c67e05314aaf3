"""Finds a judge's own final answer in what it wrote. Anything doubtful is unreadable, never a guess."""

import json
import re
from collections.abc import Iterator
from itertools import islice

from mhb_dagster.records import Expect, Json

OBJECT_START = re.compile(r'\{\s*"')
MOST_OBJECTS = 200
CONFLICT = object()


def _unique(pairs: list[tuple[str, object]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        found[key] = value if found.get(key, value) == value else CONFLICT
    return found


DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_unique)


def without_reasoning(text: str) -> str:
    """Reasoning comes first, in <think> tags. Some servers send the closing tag alone."""
    before, closed, after = text.partition("</think>")
    opened = before.lstrip().startswith("<think>")
    if closed and (opened or "<think>" not in before):
        return after.lstrip()
    return "" if opened else text


def _objects(text: str) -> Iterator[tuple[Json, int, int]]:
    end = 0
    for start in islice((found.start() for found in OBJECT_START.finditer(text)), MOST_OBJECTS):
        if start >= end:
            try:
                value, end = DECODER.raw_decode(text, start)
            except (ValueError, RecursionError):
                continue
            yield value, start, end


def final_object(text: str, expect: Expect, quoted: str = "") -> Json | None:
    tag, whole = text.find("</think>"), text
    # Inside an object, the tag is only being quoted.
    if not text.lstrip().startswith("{") or (tag >= 0 and not any(a < tag < b for _, a, b in _objects(text))):
        text = without_reasoning(text)
    explained, bare = None, None
    for value, start, end in _objects(text):
        is_last, is_all = not text[end:].strip("` \n\r\t"), text[start:end] == whole.strip()
        if expect.field not in value or (not is_all and any(value == other for other, _, _ in _objects(quoted))):
            continue
        if any(note in value for note in expect.notes):
            explained = value
        elif is_last:
            bare = value
    if explained and bare and explained[expect.field] != bare[expect.field]:
        return None
    return explained or bare


def _choice(value: object, expect: Expect) -> str | None:
    if not isinstance(value, str | int):
        return None
    is_binary = expect.values == (0, 1)
    for allowed, answer in zip(expect.values, expect.answers, strict=True):
        if (is_binary and value == allowed) or str(value).strip().casefold() == str(allowed).casefold():
            return answer
    return None


def read(text: str, expect: Expect, quoted: str = "") -> str | None:
    found = final_object(text, expect, quoted)
    if found is None:
        return None
    value = found[expect.field]
    if not expect.many:
        return _choice(value, expect)
    if not isinstance(value, list):
        return None
    chosen = {_choice(item, expect) for item in value}
    return None if None in chosen else "|".join(answer for answer in expect.answers if answer in chosen)
