"""A store as files by name, and the kind that lives in a folder. What the files mean stays out."""

import os
import shutil
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import orjson

from mhb_dagster.errors import UserError
from mhb_dagster.records import Json

FORMAT = 1
FORMAT_FILE = "format.json"

StillHeld = Callable[[], bool]


class Store(ABC):
    """`home` is a private local folder: the store itself, or copies of a remote store's unchanging files."""

    is_local: bool

    def __init__(self, url: str, home: Path) -> None:
        self.url, self.home = url, home
        stated = self.read(FORMAT_FILE)
        self._exists = stated is not None
        if stated is not None and stated.get("format") != FORMAT:
            raise UserError(
                f"The store at {url} has format {stated.get('format')}, and this mhb reads format {FORMAT}. "
                "Nothing was changed. Upgrade mhb."
            )

    def prepare(self) -> None:
        """Called before anything is written, so that a command that only reads creates nothing."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._exists:
            self._create()
            self._write(FORMAT_FILE, orjson.dumps({"format": FORMAT}))
            self._exists = True

    def path(self, name: str) -> Path:
        """Where to make a file that `keep` then adds to the store."""
        self.prepare()
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        return self.home / name

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder on the store's own disk. Those that killed processes left are cleared after a day."""
        parent = self.path("scratch/_").parent
        for old in parent.iterdir():
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > 86_400:
                    shutil.rmtree(old)
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            yield Path(folder)

    def write(self, name: str, content: Json | bytes) -> None:
        self.prepare()
        self._write(name, content if isinstance(content, bytes) else orjson.dumps(content))

    def read(self, name: str) -> Json | None:
        return self._documents([name]).get(name)

    def read_all(self, folder: str) -> dict[str, Json]:
        return self._documents([name for name in self.sizes(folder) if name.endswith(".json")])

    def _documents(self, names: list[str]) -> dict[str, Json]:
        documents = {}
        for name, content in self._read(names).items():
            try:
                documents[name] = orjson.loads(content)
            except orjson.JSONDecodeError:
                raise UserError(f"{self.url}/{name} is damaged. Nothing was changed. Restore it from a copy.") from None
        return documents

    @abstractmethod
    def _create(self) -> None: ...

    @abstractmethod
    def _read(self, names: list[str]) -> dict[str, bytes]:
        """The content of those files that exist."""

    @abstractmethod
    def _write(self, name: str, content: bytes) -> None:
        """Readers see the old content or the new, never a part."""

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """Every file under a folder, in name order."""

    @abstractmethod
    def fetch(self, names: Iterable[str]) -> list[Path]:
        """Local paths of files that never change."""

    @abstractmethod
    def keep(self, name: str) -> None: ...

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None: ...

    @abstractmethod
    def lock(self, name: str, waiting: Callable[[], None] = lambda: None) -> AbstractContextManager[StillHeld]:
        """Held by one process at a time, and freed when its holder dies."""


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class FolderStore(Store):
    is_local = True

    def __init__(self, folder: Path) -> None:
        if folder.is_file():
            raise UserError(f"The store {folder} is a file, and must be a folder.")
        super().__init__(str(folder), folder)

    def _create(self) -> None:
        if (self.home / "mhb.toml").exists():
            raise UserError(f'The store {self.url} holds mhb.toml. Give it a folder of its own, as store = ".mhb".')
        # It may come to hold real conversations, which belong neither to other accounts nor in a repository.
        self.home.chmod(0o700)
        if not (self.home / ".gitignore").exists():
            self._write(".gitignore", b"*\n")

    def _read(self, names: list[str]) -> dict[str, bytes]:
        found = {}
        for name in names:
            with suppress(FileNotFoundError):
                found[name] = (self.home / name).read_bytes()
        return found

    def _write(self, name: str, content: bytes) -> None:
        write_whole(self.home / name, content)

    def sizes(self, folder: str) -> dict[str, int]:
        found = {}
        for parent, _, names in os.walk(self.home / folder):
            within = Path(parent).relative_to(self.home).as_posix()
            for name in names:
                if not name.startswith("."):
                    with suppress(FileNotFoundError):
                        found[f"{within}/{name}"] = Path(parent, name).stat().st_size
        return dict(sorted(found.items()))

    def fetch(self, names: Iterable[str]) -> list[Path]:
        return [self.home / name for name in names]

    def keep(self, name: str) -> None:
        with (self.home / name).open("ab") as file:
            os.fsync(file.fileno())

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.home / name).unlink(missing_ok=True)

    def lock(self, name: str, waiting: Callable[[], None] = lambda: None) -> AbstractContextManager[StillHeld]:
        return file_lock(self.path(f"locks/{name}.lock"), waiting)


@contextmanager
def file_lock(path: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[StillHeld]:
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        waiting()
        lock.acquire()
    try:
        yield lambda: True
    finally:
        lock.release()
