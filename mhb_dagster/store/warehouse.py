"""Publishes the marts as one DuckDB file, without blocking an analyst or losing what they made there."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

import duckdb
import orjson

from mhb_dagster.errors import UserError
from mhb_dagster.store import tables
from mhb_dagster.store.base import Store
from mhb_dagster.store.marts import Connection, Marts, Part, literal, parquet

if TYPE_CHECKING:
    from mhb_dagster.store.remote import RemoteStore

FILE = "warehouse.duckdb"
DEFERRED = (
    f"{FILE} is open for writing, or has changes that were not closed, so it was left as it is. The next run or "
    "`mhb rebuild` publishes it. Every mhb command already sees the new scores."
)


class InUse(Exception):
    """Someone has the warehouse open for writing."""


@contextmanager
def attached(store: Store, connection: Connection) -> Iterator[bool]:
    """Attaches the published file as `warehouse`, read-only, which also keeps writers out. False if there is none."""
    path = store.home / FILE
    if not store.is_local:
        try:
            cast("RemoteStore", store).download(FILE, store.path(FILE))
        except FileNotFoundError:
            path.unlink(missing_ok=True)
    if not path.exists():
        yield False
        return
    try:
        connection.execute(f"attach {literal(path)} as warehouse (read_only)")
    except (duckdb.IOException, duckdb.BinderException) as fault:
        if any(sign in str(fault).lower() for sign in ("lock", "conflict", "another process")):
            raise InUse from None
        raise UserError(f"{path} cannot be opened: {fault}\nMove it away, and run `mhb rebuild`.") from None
    try:
        yield True
    finally:
        connection.execute("use memory; detach warehouse")


def publish(marts: Marts) -> bool:
    """Updates a copy and renames it into place. False if that must wait for an analyst."""
    store, path = marts.store, marts.store.home / FILE
    with store.lock("warehouse"), marts.workshop() as workshop, ExitStack() as held:
        connection, draft, parts = workshop.connection, workshop.scratch / "draft.duckdb", marts.parts()
        try:
            exists = held.enter_context(attached(store, connection))
        except InUse:
            return False
        if path.with_name(f"{FILE}.wal").exists():
            return False
        loaded = _loaded(connection) if exists else None
        if loaded is not None and loaded.keys() == {part.build for part in parts}:
            return True
        if exists:
            # Closing any handle on a file drops this process's lock on it, so this one stays open to the end.
            with draft.open("wb") as copy:
                shutil.copyfileobj(held.enter_context(path.open("rb")), copy, 2**22)
        connection.execute(f"attach {literal(draft)} as draft (storage_version 'v1.0.0'); use draft")
        _update(connection, store, parts, loaded)
        connection.execute("use memory; detach draft")
        return _replace(store, draft)


def _replace(store: Store, draft: Path) -> bool:
    if not store.is_local:
        cast("RemoteStore", store).upload(draft, FILE)
        return True
    try:
        draft.replace(store.home / FILE)
    except PermissionError:
        return False
    return True


def _loaded(connection: Connection) -> dict[str, Part] | None:
    """The parts that the file holds, by build. None if its tables must be made anew."""
    listed = "select table_name from information_schema.tables where table_catalog = 'warehouse'"
    if not {*tables.published(), "mhb_parts"} <= {name for (name,) in connection.execute(listed).fetchall()}:
        return None
    parts = [Part(**orjson.loads(entry)) for (entry,) in connection.execute("from warehouse.mhb_parts").fetchall()]
    return {part.build: part for part in parts} if all(part.layout == tables.layout() for part in parts) else None


def _update(connection: Connection, store: Store, parts: list[Part], loaded: dict[str, Part] | None) -> None:
    if loaded is None:
        loaded = {}
        _create_tables(connection)
    current = {part.build for part in parts}
    for old in (part for build, part in loaded.items() if build not in current):
        owned = " and ".join(f"{column} = ${column}" for column in old.identity) or "true"
        for name in old.rows:
            connection.execute(f"delete from {name} where {owned}", old.identity)
    for name in tables.published():
        if paths := store.fetch(p.file(name) for p in parts if name in p.rows and p.build not in loaded):
            connection.execute(f"insert into {name} from {parquet(paths)}")
    entries = [orjson.dumps(part).decode() for part in parts]
    connection.execute("create or replace table mhb_parts as select unnest(?::varchar[]) as part", [entries])


def _create_tables(connection: Connection) -> None:
    for name, table in tables.published().items():
        if table.is_view:
            statements = [f"create or replace view {name} as {tables.query(name)}\n"]
        else:
            statements = [f"create or replace table {name} ({', '.join(f'{c.name} {c.type}' for c in table.columns)})"]
            statements += [f"comment on column {name}.{c.name} is {literal(c.description)}" for c in table.columns]
        statements.append(f"comment on {'view' if table.is_view else 'table'} {name} is {literal(table.description)}")
        connection.execute(";".join(statements))
