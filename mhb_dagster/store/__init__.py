"""What is kept: the ledger, the catalog of versions, the marts and the warehouse."""

from pathlib import Path

from mhb_dagster.store.base import FolderStore, Store


def open_store(url: str, relative_to: Path) -> Store:
    url = url.removeprefix("file://")
    if "://" not in url:
        return FolderStore((relative_to / Path(url).expanduser()).resolve())
    from mhb_dagster.store.remote import RemoteStore

    return RemoteStore(url)
