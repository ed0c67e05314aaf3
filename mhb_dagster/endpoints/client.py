"""The connection to one endpoint, and the one place that decides which credentials go where."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import httpx2
import openai

from mhb_dagster.config import OPENAI_URL, Config, Endpoint
from mhb_dagster.endpoints.replies import MAX_REPLY, parsed
from mhb_dagster.errors import UserError

TRANSPORT_FAULTS = (httpx2.HTTPError, aiohttp.ClientError, OSError)


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    payload: Any


def credentials(config: Config, endpoint: Endpoint) -> tuple[str | None, bool]:
    """The key, and whether this is the address that the OPENAI_* variables are meant for."""
    address = config.address(endpoint)
    is_openai = address in (OPENAI_URL, (config.variable("OPENAI_BASE_URL") or "").rstrip("/"))
    name = endpoint.api_key_env or ("OPENAI_API_KEY" if is_openai else None)
    key = config.variable(name) if name else None
    if key is None and (endpoint.api_key_env or address == OPENAI_URL):
        raise UserError(f"{name} is not set, and {address} needs it. Export it, or put it in .env beside mhb.toml.")
    if key and not (key.isascii() and key.isprintable()):
        raise UserError(f"{name} holds a character that no key has. Copy the key again.")
    return key, is_openai


def _allow_many_sockets() -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else min(hard, 8192)), hard))


class Client:
    def __init__(self, config: Config, endpoint: Endpoint) -> None:
        _allow_many_sockets()
        self._key, is_openai = credentials(config, endpoint)
        address = urlsplit(config.address(endpoint))
        limits = httpx2.Limits(max_connections=endpoint.max_concurrency + 4, keepalive_expiry=4)
        # The aiohttp client sends cookies back, and a product may keep a chat's history under one.
        self._http = (openai.DefaultAsyncHttpxClient if endpoint.url else openai.DefaultAioHttpClient)(limits=limits)
        timeout = httpx2.Timeout(endpoint.patience, connect=30)
        self.sdk = openai.AsyncOpenAI(
            base_url=address._replace(query="").geturl(),
            default_query=dict(parse_qsl(address.query)),
            default_headers=self._overrides(config, is_openai),
            api_key=self._key or "unused",
            admin_api_key="",
            http_client=self._http,
            timeout=timeout,
            max_retries=0,
        )
        chat = address._replace(path=f"{address.path.rstrip('/')}/chat/completions")
        self._url = httpx2.URL(endpoint.url or chat.geturl())
        sent = {name: value for name, value in self.sdk.default_headers.items() if isinstance(value, str)}
        if not self._key or endpoint.api_key_header:
            del sent["Authorization"]
        if self._key and endpoint.api_key_header:
            sent[endpoint.api_key_header] = self._key
        self._headers = httpx2.Headers({n: v for n, v in sent.items() if not n.lower().startswith("x-stainless")})
        self._extensions = {"timeout": timeout.as_dict()}

    def _overrides(self, config: Config, is_openai: bool) -> dict[str, Any]:
        """The SDK reads OPENAI_* variables by itself, and would send them to any address."""
        ambient = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
        headers: dict[str, Any] = {name: openai.omit for name in ambient if name and not is_openai}
        for header, variable in (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")):
            headers[header] = (is_openai and config.variable(variable)) or openai.omit
        # The SDK's own methods, which only batches use, refuse to go without this header.
        headers["Authorization"] = f"Bearer {self._key or 'unused'}"
        return headers

    async def post(self, content: bytes) -> Response:
        """Goes straight to the SDK's HTTP client: its request layer would double the processor time of a call."""
        request = httpx2.Request("POST", self._url, headers=self._headers, content=content, extensions=self._extensions)
        response = await self._http.send(request, stream=True, follow_redirects=False)
        received = bytearray()
        try:
            async for block in response.aiter_bytes():
                received += block
                if len(received) > MAX_REPLY:
                    return Response(413, {}, f"The reply is over the limit of {MAX_REPLY // 2**20} MB.")
        finally:
            await response.aclose()
        return Response(response.status_code, dict(response.headers.items()), parsed(bytes(received)))

    def redacted(self, text: str) -> str:
        """Some servers quote the key that they refuse."""
        return text.replace(self._key, "[key]") if self._key and len(self._key) > 3 else text
