#!/usr/bin/env python3
"""A mock of Anthropic's Messages API that leads Claude Code through one Bash tool call.

A prompt is answered with a call of the Bash tool, and the tool's result with a text that quotes
it: "The command printed: RESULT". Once the server listens, its URL is the one line on stdout.
"""

import argparse
import itertools
import json
import signal
import socket
import socketserver
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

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
    if not any(tool.get("name") == "Bash" for tool in request.get("tools") or []):
        return "side", {"type": "text", "text": side_text(request)}
    if result:
        verb = "failed" if result.get("is_error") else "printed"
        text = f"The command {verb}: {text_of(result.get('content'))}"
        return "final", {"type": "text", "text": text}
    return "tool_use", {
        "type": "tool_use",
        "id": f"toolu_mock{next(serial_numbers):08}",
        "name": "Bash",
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


class Handler(BaseHTTPRequestHandler):
    """Serves one connection. A request is logged before its answer, so tests need not wait."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        entry = {"method": self.command, "path": self.path, "key_ok": self.has_key()}
        entry["headers"] = {name.lower(): value for name, value in self.headers.items()}
        try:
            status, body = 200, self.route(entry)
        except ApiError as error:
            status, body, entry["reply"] = error.status, error.body, "error"
        self.server.record({**entry, "status": status})
        if body.get("type") == "message" and entry["body"].get("stream"):
            self.send_events(body)
        else:
            self.send_json(status, body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def route(self, entry):
        """Returns the answer's body, and notes the request's body and the reply in entry."""
        path = urlsplit(self.path).path
        try:
            body = self.read_body()
            if path in ("/", "/api/hello", "/v1/oauth/hello"):
                entry["reply"] = "probe"
                return {"message": "hello"}
            if self.command != "POST" or path not in ("/v1/messages", "/v1/messages/count_tokens"):
                raise ApiError(404, "not_found_error", f"the mock has no {self.command} {path}")
            if not entry["key_ok"]:
                raise ApiError(401, "authentication_error", "invalid x-api-key")
            request = entry["body"] = json.loads(body)
            if path.endswith("count_tokens"):
                entry["reply"] = "count_tokens"
                return {"input_tokens": len(body) // 4}
            entry["reply"], block = choose_reply(request, self.server.options.command)
            return message_of(block, request.get("model", "mock"))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            self.close_connection = True
            raise ApiError(400, "invalid_request_error", f"bad request: {error!r}") from error

    def has_key(self):
        key = self.server.options.key
        return self.headers["x-api-key"] == key or self.headers["authorization"] == f"Bearer {key}"

    def read_body(self):
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def send_json(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_events(self, message):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Cache-Control", "no-cache")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events_of(message):
            data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(socketserver.ThreadingTCPServer):
    """Unlike HTTPServer it does not look up its own name, which stalls where there is no DNS."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, options):
        self.options = options
        self.log = open(options.log, "a", encoding="utf-8") if options.log else None
        self.log_lock = threading.Lock()
        if ":" in options.address:
            self.address_family = socket.AF_INET6
        super().__init__((options.address, options.port), Handler)
        if options.tls_cert:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.tls_cert, options.tls_key)
            # A handshake inside accept would let one silent client hold up the rest.
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def url(self):
        address, port = self.server_address[:2]
        host = f"[{address}]" if ":" in address else address
        return f"{'https' if self.options.tls_cert else 'http'}://{host}:{port}"

    def record(self, entry):
        if self.log:
            with self.log_lock:
                print(json.dumps(entry), file=self.log, flush=True)

    def handle_error(self, request, client_address):
        error = sys.exc_info()[1]
        if isinstance(error, ssl.SSLError):
            print(f"mock_api.py: TLS with {client_address[0]}: {error}", file=sys.stderr)
        elif not isinstance(error, ConnectionError):
            super().handle_error(request, client_address)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=0, help="default: any free one")
    parser.add_argument("--key", required=True, help="the made-up API key that requests must carry")
    parser.add_argument("--command", required=True, help="the Bash command to ask for")
    parser.add_argument("--log", metavar="FILE", help="append a line of JSON for each request")
    parser.add_argument("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM certificate")
    parser.add_argument("--tls-key", metavar="FILE", help="its key, if that is in another file")
    options = parser.parse_args()
    if options.tls_key and not options.tls_cert:
        parser.error("--tls-key needs --tls-cert")
    return options


def main():
    options = parse_options()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    try:
        server = Server(options)
    except (OSError, OverflowError) as error:
        sys.exit(f"mock_api.py: cannot serve on {options.address} port {options.port}: {error}")
    print(server.url(), flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
