#!/usr/bin/env python3
"""A company's proxy: egress_proxy.py ADDRESS PORT SERVER_ADDRESS [USER:PASSWORD]

Whatever host is asked for, it connects to SERVER_ADDRESS, so it reaches nothing but a mock.
"""

import base64
import select
import socket
import sys
from http.server import BaseHTTPRequestHandler

from egress_base import TcpMock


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
        with socket.create_connection((self.server.upstream, port)) as server:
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
    def __init__(self, address, port, upstream, credentials=None):
        super().__init__((address, port), Handler)
        self.upstream = upstream
        self.authorization = credentials and "Basic " + base64.b64encode(
            credentials.encode()).decode()


if __name__ == "__main__":
    Proxy(sys.argv[1], int(sys.argv[2]), *sys.argv[3:]).main()
