"""The object store's logic, on fsspec's in-memory file system. test_cluster.py repeats it on a real S3 server."""

import threading
import uuid

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from mhb_dagster.store import remote


@pytest.fixture
def bucket(user):
    user.config["store"] = f"memory://{uuid.uuid4().hex}"
    return user


def test_another_machine_continues_and_reads(bucket, monkeypatch):
    assert bucket.buy(scope="trial-2")[0] == 8
    store = bucket.project().store
    before = store.sizes("ledger")
    monkeypatch.setenv("XDG_CACHE_HOME", str(bucket.path / "second"))
    bucket.mhb("run")
    monkeypatch.setenv("XDG_CACHE_HOME", str(bucket.path / "third"))
    assert bucket.provider.counts["model"] == 24 and before.items() <= store.sizes("ledger").items()
    assert bucket.sql("select count(*) > 0 from mhb_parts") == [(True,)] and bucket.figure() is not None
    bucket.mhb("verify")


def test_a_lease_has_one_holder_and_outlives_none(bucket, monkeypatch):
    monkeypatch.setattr(remote, "LEASE_SECONDS", 0.4)
    store, events = bucket.project().store, []

    def contend():
        with store.lock("work"):
            events.append("second")

    store.write("leases/work/000000000001", b"a holder that died")
    with store.lock("work", lambda: events.append("waited")) as still_held:
        rival = threading.Thread(target=contend)
        rival.start()
        rival.join(1.0)
        assert still_held()
        events.append("first")
    rival.join()
    assert events == ["waited", "first", "second"]


def test_a_store_without_conditional_writes_is_refused(bucket, monkeypatch):
    real = MemoryFileSystem.pipe_file
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", lambda self, path, value, **_: real(self, path, value))
    assert "conditional writes" in bucket.mhb("run", status=2).err and not bucket.provider.requests
