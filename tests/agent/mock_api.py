"""A mock of Anthropic's Messages API that leads Claude Code through one Bash tool call.

A prompt is answered with a call of the Bash tool, and the tool's result with a text that quotes
it: "The command printed: RESULT". Requests need the API key, or a token from its OAuth login.
"""

import gzip
import itertools
import json
from urllib.parse import urlsplit

from mocks import web
from mocks.base import TcpMock

LOGIN_CODE = "made-up-login-code"
SCOPES = "user:inference user:profile"
ACCOUNT = {"uuid": "00000000-0000-4000-8000-000000000001", "email": "agent@example.invalid"}
ORGANIZATION = {"uuid": "00000000-0000-4000-8000-000000000002", "organization_type": "claude_max"}
TITLE = "Mock session"
DELTA_CHARS = 16
serial_numbers = itertools.count(1)


class ApiError(Exception):
    """A refusal, with the API's own status and error type."""

    def __init__(self, status, kind, message):
        super().__init__(message)
        self.status = status
        self.body = {"type": "error", "error": {"type": kind, "message": message}}


def blocks_of(content):
    """Content is a list of blocks, or a string that stands for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "".join(block.get("text", "") for block in blocks_of(content))


def newest_tool_result(messages):
    """Returns the tool result that no assistant message has answered yet, or None."""
    for message in reversed(messages):
        if message["role"] == "assistant":
            break
        for block in blocks_of(message["content"]):
            if block["type"] == "tool_result":
                return block
    return None


def example_of(schema):
    """Returns a simple value that fits a JSON schema."""
    if schema.get("enum"):
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: example_of(part) for name, part in schema.get("properties", {}).items()}
    examples = {"string": TITLE, "boolean": False, "integer": 0, "number": 0, "array": []}
    return examples.get(str(schema.get("type")))


def side_text(request):
    """Answers a request without the Bash tool, such as the one for a session's title."""
    output_format = request.get("output_config", {}).get("format") or request.get("output_format")
    return json.dumps(example_of(output_format["schema"])) if output_format else TITLE


def choose_reply(request, command):
    """Returns the kind of reply, as the log names it, and its one content block."""
    result = newest_tool_result(request["messages"])
    shell = next((tool["name"] for tool in request.get("tools") or [] if tool.get("name") in ("Bash", "bash")), None)
    if not shell:
        return "side", {"type": "text", "text": side_text(request)}
    if result:
        verb = "failed" if result.get("is_error") else "printed"
        text = f"The command {verb}: {text_of(result.get('content'))}"
        return "final", {"type": "text", "text": text}
    return "tool_use", {
        "type": "tool_use",
        "id": f"toolu_mock{next(serial_numbers):08}",
        "name": shell,
        "input": {"command": command, "description": "Run the test's command"},
    }


def message_of(block, model):
    return {
        "id": f"msg_mock{next(serial_numbers):08}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": "tool_use" if block["type"] == "tool_use" else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def events_of(message):
    """Yields the stream events that add up to a message of one block."""
    block = message["content"][0]
    if block["type"] == "tool_use":
        empty, whole = {**block, "input": {}}, json.dumps(block["input"])
        kind, field = "input_json_delta", "partial_json"
    else:
        empty, whole = {**block, "text": ""}, block["text"]
        kind, field = "text_delta", "text"
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": empty}
    for start in range(0, len(whole), DELTA_CHARS):
        delta = {"type": kind, field: whole[start : start + DELTA_CHARS]}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


class Handler(web.Handler):
    """Serves one connection. A request is recorded before its answer, so tests need not wait."""

    def serve(self):
        entry = {"method": self.command, "path": urlsplit(self.path).path,
                 "headers": {name.lower(): value for name, value in self.headers.items()}}
        try:
            status, body = 200, self.route(entry, self.read_body())
        except ApiError as error:
            status, body, entry["reply"] = error.status, error.body, "error"
        self.server.record(event="request", **entry)
        if body.get("type") == "message" and entry["body"].get("stream"):
            self.send_events(body)
        else:
            self.whole(json.dumps(body).encode(), status, {"Content-Type": "application/json"})

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def route(self, entry, body):
        """Returns the answer's body, and notes the request's body and the reply in entry."""
        path, entry["reply"] = entry["path"], "other"
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if path in ("/", "/api/hello", "/v1/oauth/hello"):
            return {"message": "hello"}
        if path == "/v1/oauth/token":
            entry["body"] = json.loads(body)
            return self.server.grant(entry["body"])
        if not self.server.admits(self.headers):
            raise ApiError(401, "authentication_error", "invalid x-api-key")
        if path == "/api/oauth/profile":
            return {"account": ACCOUNT, "organization": ORGANIZATION}
        if path == "/api/oauth/claude_cli/roles":
            return {"organization_role": "user", "organization_name": "Mock"}
        if path == "/v1/messages/count_tokens":
            return {"input_tokens": len(body) // 4}
        if path != "/v1/messages":
            raise ApiError(404, "not_found_error", f"the mock has no {self.command} {path}")
        request = entry["body"] = json.loads(body)
        entry["reply"], block = choose_reply(request, self.server.command)
        return message_of(block, request.get("model", "mock"))

    def send_events(self, message):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events_of(message):
            self.chunk(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
        self.chunk(b"")


class Api(TcpMock):
    """`command` is the Bash command to ask for. `tokens` are those of the latest grant."""

    def __init__(self, bound_socket, key, certificate=None):
        self.key, self.command, self.tokens = key, "true", {}
        super().__init__(bound_socket, Handler, certificate)

    def admits(self, headers):
        if headers["x-api-key"] is not None:
            return headers["x-api-key"] == self.key
        return bool(self.tokens) and headers["authorization"] == f"Bearer {self.tokens['access_token']}"

    def grant(self, request):
        """A login's token is out of date at once, so that its first use needs a refresh."""
        is_login = request.get("code") == LOGIN_CODE
        if not is_login and request.get("refresh_token", "") != self.tokens.get("refresh_token"):
            raise ApiError(400, "invalid_grant", "unknown code or refresh token")
        number = next(serial_numbers)
        self.tokens = {"access_token": f"made-up-access-{number}", "refresh_token": f"made-up-refresh-{number}"}
        return {**self.tokens, "token_type": "Bearer", "expires_in": 1 if is_login else 86400, "scope": SCOPES,
                "account": {**ACCOUNT, "email_address": ACCOUNT["email"]}, "organization": ORGANIZATION}
