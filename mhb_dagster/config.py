"""mhb.toml, read and checked. What a format's own settings mean is left to the format."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from mhb_dagster import files
from mhb_dagster.errors import UserError, suggestion

OPENAI_URL = "https://api.openai.com/v1"
PLACEHOLDERS = ("messages", "history", "message", "transcript", "id")


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must start with http:// or https://")
    if parts.username or parts.password or re.search(r"(?i)(key|token|secret|sig|password|code)=", parts.query):
        raise ValueError("must hold no key or password, because it is stored with each version. Use api_key_env")
    return url


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", name):
        raise ValueError("must be the name of an environment variable, not the key itself")
    return name


def valid_name(name: str) -> str:
    if not name.strip() or len(name) > 200 or not name.isprintable() or re.search(r"@[0-9a-f]{12}$", name):
        raise ValueError("must be 1 to 200 printable characters, and not end like a version (@ and 12 hex digits)")
    return name


Url = Annotated[str, AfterValidator(_http_url)]
Name = Annotated[str, AfterValidator(valid_name)]
Dollars = Annotated[float, Field(ge=0)]
# TOML reads an unquoted date, number or flag as another type.
Label = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else str(value))]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, allow_inf_nan=False, defer_build=True)


class Price(Table):
    """Dollars for a million tokens at the default tier."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None


class Endpoint(Table):
    model: str = ""
    base_url: Url | None = None
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    api_key_header: str | None = None
    build: Label | None = None
    system_prompt: str | None = None
    params: dict[str, JsonValue] = {}
    json_schema: bool = True
    dialect: Literal["openai", "compatible"] | None = None
    tier: Literal["default", "flex", "batch"] = "default"
    cache: Literal["explicit", "automatic"] | None = None
    max_concurrency: PositiveInt = 512
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    timeout: PositiveFloat | None = None
    price: Price | None = None
    # A product with an HTTP interface of its own, in place of `model` and `base_url`.
    url: Url | None = None
    request: dict[str, JsonValue] | None = None
    reply: str | None = None
    blocked_statuses: list[int] = []

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.url or self.request or self.reply:
            if not (self.url and self.request and self.reply) or self.base_url or self.params or self.tier != "default":
                raise ValueError("needs url, request and reply together, and then takes no base_url, params or tier")
            used = set(re.findall(r"\{\{([^{}]*)\}\}", str(self.request)))
            if strays := used - set(PLACEHOLDERS):
                raise ValueError(
                    f"has {{{{{min(strays)}}}}} in request. The placeholders are: {', '.join(PLACEHOLDERS)}"
                )
            if not (used & {"messages", "transcript"} or used >= {"history", "message"}):
                raise ValueError(
                    "must send the conversation: {{messages}}, {{transcript}}, or {{history}} and {{message}}"
                )
        elif not self.model and not getattr(self, "panel", None):
            raise ValueError('needs model = "..."')
        if reserved := {"model", "messages", "n", "stream"} & self.params.keys():
            raise ValueError(f"cannot set {min(reserved)} in params: each call is one whole reply from `model`")
        if self.tier == "flex" and not self.speaks_openai:
            raise ValueError('has tier = "flex", which needs dialect = "openai"')
        return self

    @property
    def speaks_openai(self) -> bool:
        return self.dialect == "openai" if self.dialect else not (self.base_url or self.url)

    @property
    def caches_explicitly(self) -> bool:
        release = re.match(r"gpt-(\d+)(?:\.(\d+))?(?!\d)", self.model)
        recent = release is not None and (5, 6) <= (int(release[1]), int(release[2] or 0)) < (35, 0)
        return self.speaks_openai and (self.cache == "explicit" if self.cache else recent)

    @property
    def patience(self) -> float:
        return self.timeout or (900 if self.tier == "flex" else 600)


class Model(Endpoint):
    sees_rubric: bool = False


class Grader(Endpoint):
    prompt_file: str | dict[str, str] | None = None
    panel: Annotated[list[str], Field(min_length=2)] | None = None


class Labeller(Endpoint):
    topics: Annotated[list[str], Field(min_length=1)] | None = None


class Lens(Table):
    ids: str | None = None
    facet: str | None = None
    values: list[Label] = ["true"]

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.ids is None) == (self.facet is None):
            raise ValueError("needs either ids or facet")
        return self


class Benchmark(Table):
    """The keys that every benchmark has. The rest belong to its format."""

    model_config = ConfigDict(extra="allow")

    format: str | None = None
    source: str | list[str] | None = None
    samples: Annotated[int, Field(ge=1, le=100)] | None = None
    simulator: str | None = None
    conversations: str | None = None
    labeller: str | None = None
    lenses: dict[Annotated[str, Field(pattern=r"^\w+$")], Lens] = {}
    audits: dict[Annotated[str, Field(pattern=r"^\w+$")], str | Literal[True]] = {}

    @property
    def sources(self) -> list[str]:
        return list(filter(None, [self.source] if isinstance(self.source, str) else self.source or []))


class Rule(Table):
    metric: str = "score"
    facet: str = "all"
    value: Label = "all"
    axis: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    max_drop: Annotated[float, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _one_line(self) -> Self:
        if [self.at_least, self.at_most, self.max_drop].count(None) != 2:
            raise ValueError("needs exactly one of at_least, at_most and max_drop")
        return self


class Gate(Table):
    benchmark: str | None = None
    grader: str | None = None
    baseline: str | None = None
    rules: Annotated[list[Rule], Field(min_length=1)]

    @model_validator(mode="after")
    def _has_baseline(self) -> Self:
        if self.baseline is None and any(rule.max_drop is not None for rule in self.rules):
            raise ValueError("has a max_drop rule, which needs a baseline")
        return self


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MHB_",
        env_nested_delimiter="__",
        env_file_encoding="utf-8-sig",
        dotenv_filtering="only_existing",
        extra="forbid",
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    store: Annotated[str, Field(min_length=1)] = ".mhb"
    max_usd: Dollars | None = None
    benchmarks: dict[Name, Benchmark] = {}
    models: dict[Name, Model] = {}
    graders: dict[Name, Grader] = {}
    labellers: dict[Name, Labeller] = {}
    gates: dict[Name, Gate] = {}
    _path: Path = PrivateAttr()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, dotenv_settings, init_settings

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        path = Path(path or os.environ.get("MHB_CONFIG") or "mhb.toml").absolute()
        if not path.is_file():
            raise UserError(f"There is no {path}. Write one with `mhb init`, or name one with --config.")
        if (secrets := path.parent / ".env").is_file():
            files.text(secrets)
        try:
            tables: dict[str, Any] = tomllib.loads(files.text(path))
            if private := [key for key in tables if key.startswith("_")]:
                raise UserError(f"{path.name}: {private[0]} is not a known key.")
            config = cls(_env_file=secrets, **tables)
        except (tomllib.TOMLDecodeError, RecursionError) as fault:
            raise UserError(f"{path.name} is not valid TOML: {fault}.") from None
        except SettingsError as fault:
            raise UserError(f"An MHB_ variable cannot be read: {fault}.") from None
        except ValidationError as faults:
            raise refusal(path.name, faults, cls) from None
        config._path = path
        return config

    @property
    def path(self) -> Path:
        return self._path

    def resolve(self, path: str) -> Path:
        return self.path.parent / Path(path).expanduser()

    def variable(self, name: str) -> str | None:
        """An environment variable, or its entry in the .env beside the config."""
        value = os.environ.get(name) or dotenv_values(self.path.parent / ".env", encoding="utf-8-sig").get(name)
        return value.strip() if value else None

    def address(self, endpoint: Endpoint) -> str:
        """The URL that is really called."""
        if endpoint.url:
            return endpoint.url
        try:
            return _http_url(endpoint.base_url or self.variable("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
        except ValueError as fault:
            raise UserError(f"OPENAI_BASE_URL {fault}.") from None


def _table_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_table_in, get_args(annotation))), None)


def refusal(place: str, faults: ValidationError, table: type[BaseModel], also: tuple[str, ...] = ()) -> UserError:
    """Names each bad key. Values are never quoted, since one may be a secret in the wrong place."""
    lines = []
    for fault in faults.errors():
        steps = [str(step + 1) if isinstance(step, int) else step for step in fault["loc"]]
        if fault["type"] == "extra_forbidden":
            holder = table
            for step in steps[:-1]:
                if step in holder.model_fields:
                    holder = _table_in(holder.model_fields[step].annotation) or holder
            reason = f"is not a known key.{suggestion(steps[-1], [*holder.model_fields, *also])}"
        else:
            reason = re.sub(r"^(Input|String|List|Value error,) ", "", fault["msg"]) + "."
            reason = reason.replace("Field required", "is missing")
        lines.append(f"{place}: {'.'.join(steps)} {reason}")
    return UserError("\n".join(lines[:10]))
