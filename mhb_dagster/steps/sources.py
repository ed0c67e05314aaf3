"""Finds a benchmark's source file, downloading it once if need be, and reads id lists."""

import hashlib
import re
import urllib.request
from contextlib import closing
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from mhb_dagster import files
from mhb_dagster.errors import UserError
from mhb_dagster.records import digest
from mhb_dagster.steps.project import Project

# Larger files are told apart by size and time, as hashing them would hold up every command.
LARGEST_HASHED = 256 * files.MB
ID_COLUMNS = ("task_id", "prompt_id", "id")


def locations(project: Project, benchmark: str) -> list[Path | str]:
    """Paths, or URLs."""
    of, named = project.format(benchmark), project.config.benchmarks[benchmark].sources
    if named:
        return [source if "://" in source else project.config.resolve(source) for source in named]
    if default := of.bundled_source or (of.download and of.download.url):
        return [default]
    raise UserError(f'[benchmarks.{benchmark}] needs source = "...": this format has no public download.')


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as fault:
        raise UserError(f"{path} cannot be read: {fault.strerror}.") from None


def fingerprint(source: Path | str) -> object:
    if isinstance(source, str):
        return source
    if source.is_file() and (stat := source.stat()).st_size > LARGEST_HASHED:
        return str(source), stat.st_size, stat.st_mtime_ns
    return sha256(source)


def download_name(url: str) -> str:
    name = re.sub(r"[^\w.-]", "_", urlsplit(url).path.rsplit("/", 1)[-1])[-100:].lstrip(".")
    return f"downloads/{digest(url, size=8)}/{name or 'source'}"


def local(project: Project, source: Path | str) -> Path:
    if isinstance(source, Path):
        return source
    store, name = project.store, download_name(source)
    with store.lock(f"download-{digest(source, size=8)}"):
        if name not in store.sizes(name.rsplit("/", 1)[0]):
            project.watcher.say(f"Downloading {name.rsplit('/', 1)[1]}")
            store.write(name, _fetched(source))
    return store.fetch([name])[0]


def _fetched(url: str) -> bytes:
    shown = urlsplit(url)._replace(query="", netloc=urlsplit(url).hostname or "").geturl()
    try:
        if url.startswith(("http://", "https://")):
            stream = urllib.request.urlopen(urllib.request.Request(url, headers={"User-Agent": "mhb"}), timeout=60)
        else:
            import fsspec

            stream = fsspec.open(url).open()
        with closing(stream):
            content = bytes(stream.read(files.MAX_FILE + 1))
            if len(content) <= files.MAX_FILE and getattr(stream, "length", None):
                raise OSError("the connection closed early")
    except (OSError, HTTPException, ImportError, ValueError) as fault:
        raise UserError(
            f"{shown} cannot be downloaded: {fault}. Nothing was stored. Fetch it by hand, and name it as `source`."
        ) from None
    if len(content) > files.MAX_FILE:
        raise UserError(f"{shown} is over the limit of {files.MAX_FILE // files.MB} MB.")
    return content


def id_list(path: Path) -> list[str]:
    """Ids from JSON (a list, or an object with one), a table with an id column, or text with one on each line."""
    if path.suffix.lower() != ".xlsx" and (content := files.text(path, 64 * files.MB).strip()).startswith(("[", "{")):
        value = files.document(content, path.name)
        if isinstance(value, dict):
            value = next((value[f"{key}s"] for key in ID_COLUMNS if f"{key}s" in value), None)
        if not isinstance(value, list) or not all(type(item) in (str, int) for item in value):
            raise UserError(f"{path.name} must be a list of ids, or an object with prompt_ids, task_ids or ids.")
        return [str(item).strip() for item in value]
    if column := files.first_column(path, ID_COLUMNS):
        return [row[column] for _, row in files.rows(path, [column]) if row[column]]
    lines = (line.strip(' \t,;"') for line in files.text(path, 64 * files.MB).splitlines())
    return [line for line in lines if line and not line.startswith("#")]
