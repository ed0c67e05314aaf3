"""Tells apart everything that an endpoint may send back. What to do about it is left to the call loop."""

import json
from typing import Any

from mhb_dagster.config import Endpoint
from mhb_dagster.endpoints import verdicts
from mhb_dagster.records import Ask, Call, Json, well_formed

MAX_REPLY = 8 * 2**20
NO_CREDIT = {"insufficient_quota", "billing_not_active", "billing_hard_limit_reached"}
FILTERED = {"content_filter", "content_policy_violation", "ResponsibleAIPolicyViolation"}

# How often each failure is tried within a run. Any other is tried once.
ATTEMPTS = {"error": 8, "timeout": 3, "unreadable": 4, "cut_off": 4, "empty": 3}
# No other call to the endpoint can succeed after one of these.
FATAL = ("no_credit", "denied")

MEANING = {
    "error": "the endpoint failed or could not be reached",
    "timeout": "the endpoint did not answer in time (see `timeout`)",
    "unreadable": "the judge's answer held no verdict",
    "cut_off": "the output token cap was reached first: raise max_completion_tokens or max_tokens in `params`",
    "prompt_cut": "the server cut the prompt short: raise its context length",
    "blocked": "the provider's content filter blocked the call",
    "rejected": "the endpoint rejected the request",
    "denied": "the endpoint refused the key, or has no such model or path",
    "no_credit": "the account is out of credit",
    "rate_limited": "the endpoint kept refusing for its rate limit",
    "busy": "the endpoint had no capacity",
    "expired": "the batch ended without this call",
}


def parsed(content: bytes) -> Any:
    # The standard parser is used because orjson refuses lone surrogates.
    try:
        return json.loads(content.decode("utf-8", "replace"))
    except (ValueError, RecursionError):
        return content[:300].decode("utf-8", "replace")


def classify(endpoint: Endpoint, ask: Ask, status: int, payload: Any) -> Call:
    call = Call(ask.key, ask.version, ask.task_id, "error")
    if isinstance(payload, list) and payload and not (endpoint.reply and status < 300):
        payload = payload[0]
    fields = payload if isinstance(payload, dict) else {}
    if status in endpoint.blocked_statuses:
        call.outcome = "blocked"
    elif status >= 300 or (fields.get("error") and not fields.get("choices")):
        _failure(call, status, fields.get("error") or payload)
    elif endpoint.reply:
        _product_reply(call, ask, endpoint.reply, payload)
    else:
        _chat_reply(call, ask, fields)
    # A blocked model gave the user nothing, which is its answer. A blocked judge gave no verdict.
    call.settled = call.outcome in ("ok", "truncated", "refusal") or (call.outcome == "blocked" and not ask.expect)
    return call


def _failure(call: Call, status: int, error: Any) -> None:
    fields = error if isinstance(error, dict) else {"message": error}
    codes = {str(fields.get("type")), str(fields.get("code")), str(_dig(fields, "innererror.code"))}
    # Only the first line is printed. A body with no message may echo the prompt, which must stay out of logs.
    message = fields.get("message") or fields.get("detail")
    said = f": {message}" if isinstance(message, str) else f", with its body in calls.error\n{error}"
    call.error = well_formed(f"HTTP {status}{said}"[:2000])
    if status < 300 and isinstance(fields.get("code"), int):
        status = fields["code"]
    if status == 402 or codes & NO_CREDIT:
        call.outcome = "no_credit"
    elif codes & FILTERED:
        call.outcome = "blocked"
    elif status == 429:
        is_capacity = "resource_unavailable" in codes or "resource unavailable" in call.error.lower()
        call.outcome = "rejected" if "Request too large" in call.error else "busy" if is_capacity else "rate_limited"
    elif status in (401, 404, 405) or 300 <= status < 400:
        call.outcome = "denied"
    elif 400 <= status < 500 and status not in (408, 409, 499):
        call.outcome = "rejected"


def _dig(value: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step.lstrip("-").isdigit() and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def _count(usage: Any, path: str) -> int | None:
    value = _dig(usage, path)
    return value if type(value) is int and 0 <= value < 2**40 else None


def _word(value: object) -> str | None:
    return well_formed(value[:200]) if isinstance(value, str) else None


def _product_reply(call: Call, ask: Ask, path: str, payload: Any) -> None:
    call.usd = None
    if isinstance(text := _dig(payload, path), str):
        _read(call, ask, text)
    else:
        call.error = f"The response has no text at {path!r}."


def _chat_reply(call: Call, ask: Ask, payload: Json) -> None:
    usage = payload.get("usage")
    call.usd = None
    call.served_model, call.tier = _word(payload.get("model")), _word(payload.get("service_tier"))
    call.input_tokens, call.output_tokens = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    if call.input_tokens is not None and call.output_tokens is not None:
        # Some servers bill reasoning, and count it only in the total.
        call.output_tokens = max(call.output_tokens, (_count(usage, "total_tokens") or 0) - call.input_tokens)
    call.cached_tokens = _count(usage, "prompt_tokens_details.cached_tokens")
    call.cache_write_tokens = _count(usage, "prompt_tokens_details.cache_write_tokens")
    call.reasoning_tokens = _count(usage, "completion_tokens_details.reasoning_tokens")
    call.finish_reason = _word(_dig(payload, "choices.0.finish_reason"))
    message = _dig(payload, "choices.0.message")
    if (call.finish_reason or "").lower().startswith("content_filter"):
        call.outcome = "blocked"
    elif not isinstance(message, dict) or call.finish_reason == "error":
        call.error = "The response holds no finished message."
    else:
        content, refusal = message.get("content"), message.get("refusal")
        if isinstance(content, list):
            content = "".join(str(part.get("text", "")) for part in content if _dig(part, "type") == "text")
        if not isinstance(content or refusal or "", str):
            call.error = "The response's message is not text."
            return
        _read(call, ask, content or refusal or "")
        if call.outcome == "ok" and not content and not ask.expect:
            call.outcome = "refusal"


def _read(call: Call, ask: Ask, reply: str) -> None:
    call.reply = reply = well_formed(reply)
    is_cut = call.finish_reason == "length"
    if ask.expect:
        answer = None if is_cut else verdicts.read(reply, ask.expect, ask.quoted)
        call.answer, call.outcome = answer, "cut_off" if is_cut else "unreadable" if answer is None else "ok"
        return
    visible = verdicts.without_reasoning(reply)
    call.answer = None if visible == reply else visible
    if visible.strip():
        call.outcome = "truncated" if is_cut else "ok"
    else:
        call.outcome = "cut_off" if is_cut else "empty"
