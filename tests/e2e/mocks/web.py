"""An HTTP or HTTPS server for any number of virtual hosts.

  /events                 an event stream of what is put in the server's `events`, up to a None
  /silence                an event stream with no event, until the client leaves
  /socket                 a WebSocket that echoes short frames
  /reflect                the request's headers, in a header and in a body of small chunks
  /bytes?count=N          that many bytes
  /private/...            401 until the request has an Authorization header
  a key of its `files`    that content type and those bytes
  anything else           "hello from HOST"
"""

import base64
import hashlib
import queue
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from mocks.base import TcpMock

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()

    def whole(self, body, status=200, headers=None):
        self.begin(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def events(self):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in iter(self.server.events.get, None):
            self.chunk(b"data: %s\n\n" % event)
        self.chunk(b"")

    def silence(self):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self.rfile.read()
        self.server.record(event="left")

    def reflect(self):
        self.begin(200, {"X-Seen": " ".join(self.headers.values()), "Transfer-Encoding": "chunked"})
        text = self.headers.as_bytes()
        self.wfile.write(b"".join(b"1\r\n%c\r\n" % byte for byte in text))
        self.chunk(b"")

    def websocket(self):
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode())
        self.begin(101, {"Connection": "Upgrade", "Upgrade": "websocket",
                         "Sec-WebSocket-Accept": base64.b64encode(digest.digest()).decode()})
        self.close_connection = True
        while head := self.rfile.read(6):
            masked = self.rfile.read(head[1] & 0x7F)
            plain = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(masked))
            self.wfile.write(bytes([head[0], len(plain)]) + plain)

    def serve(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.record(event="request", method=self.command, path=self.path,
                           headers={name.lower(): value for name, value in self.headers.items()},
                           body=self.read_body().decode("latin-1"))
        if url.path in self.server.files:
            kind, content = self.server.files[url.path]
            self.whole(content, headers={"Content-Type": kind})
        elif url.path == "/events":
            self.events()
        elif url.path == "/silence":
            self.silence()
        elif url.path == "/socket":
            self.websocket()
        elif url.path == "/reflect":
            self.reflect()
        elif url.path == "/bytes":
            self.whole(b"x" * int(query["count"]))
        elif url.path.startswith("/private/") and "Authorization" not in self.headers:
            self.whole(b"", 401, {"WWW-Authenticate": 'Basic realm="mock"'})
        elif url.path.startswith("/private/"):
            self.whole(b"")
        else:
            self.whole(f"hello from {self.headers['Host']}\n".encode())

    do_GET = do_HEAD = do_POST = do_PUT = serve


class Web(TcpMock):
    def __init__(self, bound_socket, certificate=None):
        self.events, self.files = queue.SimpleQueue(), {}
        super().__init__(bound_socket, Handler, certificate)
