"""A small local model behind Chat Completions, on loopback: `python -m mhb_dagster.demo.server FOLDER PORT`.

It ends when its standard input closes, so that it cannot outlive whoever started it.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from typing import Any

from mhb_dagster.records import Json

# Its type stubs do not match the module.
mistralrs: Any = import_module("mistralrs")

# A model this small rambles until the token cap, unless its explanation is cut short.
LONGEST_EXPLANATION = 40


def _answer(runner: Any, body: Json) -> Json:
    constraint: Json = {}
    if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
        for field in schema["properties"].values():
            if field == {"type": "string"}:
                field["maxLength"] = LONGEST_EXPLANATION
        constraint = {
            "grammar_type": "json_schema",
            "grammar": json.dumps(schema | {"x-guidance": {"whitespace_flexible": False}}),
        }
    sampling = {"max_tokens": body.get("max_tokens", 256), "temperature": body.get("temperature", 1.0), "top_k": 40}
    request = mistralrs.ChatCompletionRequest(messages=body["messages"], model="default", **sampling, **constraint)
    response = runner.send_chat_completion_request(request)
    [choice], usage = response.choices, response.usage
    return {
        "model": body["model"],
        "choices": [
            {"finish_reason": choice.finish_reason, "message": {"role": "assistant", "content": choice.message.content}}
        ],
        "usage": {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens},
    }


def serve(folder: str, port: int) -> None:
    runner = mistralrs.Runner(
        which=mistralrs.Which.Plain(model_id=folder, dtype=mistralrs.ModelDType.F32), token_source="none"
    )

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                status, payload = 200, _answer(runner, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            except (ValueError, KeyError, TypeError) as fault:
                status, payload = 400, {"error": {"message": str(fault)}}
            content = json.dumps(payload).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    class Server(HTTPServer):
        request_queue_size = 512

    server = Server(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("listening", flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
