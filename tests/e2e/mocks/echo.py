"""Servers that send back what they get."""

from socketserver import BaseRequestHandler


class TcpEcho(BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(1 << 18):
            self.request.sendall(data)


class LateEcho(BaseRequestHandler):
    """Answers only once the client has shut down its writing."""

    def handle(self):
        with self.request.makefile("rb") as reader:
            self.request.sendall(reader.read())


class UdpEcho(BaseRequestHandler):
    def handle(self):
        data, channel = self.request
        channel.sendto(data, self.client_address)
