"""A company's HTTP proxy, which wants a password."""

import base64
import select
from http.server import BaseHTTPRequestHandler

from mocks.base import TcpMock


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def admit(self):
        self.server.record(event="request", method=self.command, path=self.path)
        self.close_connection = True
        if self.headers["Proxy-Authorization"] == self.server.authorization:
            return True
        self.send_error(407)
        return False

    def relay(self, port, first_bytes=b""):
        with self.server.dial(port) as server:
            server.sendall(first_bytes)
            other = {server: self.connection, self.connection: server}
            while True:
                for source in select.select(other, [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    other[source].sendall(data)

    def do_CONNECT(self):
        if self.admit():
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self.relay(int(self.path.rpartition(":")[2]))

    def do_GET(self):
        if self.admit():
            del self.headers["Proxy-Authorization"]
            self.relay(80, self.raw_requestline + self.headers.as_bytes())


class Proxy(TcpMock):
    """Whatever host is asked for, it calls dial(port), so it reaches nothing but a mock."""

    def __init__(self, bound_socket, dial, credentials):
        self.dial = dial
        self.authorization = "Basic " + base64.b64encode(credentials.encode()).decode()
        super().__init__(bound_socket, Handler)
