"""What the mocks share: a threaded server, on a socket that it is given, that records what it sees."""

import socket
import socketserver
import ssl
import sys
import threading
import traceback


class Recorder:
    """Serves from the moment it is made until the process ends. Records gather in `seen`."""

    daemon_threads = True

    def __init__(self, bound_socket, handler):
        socketserver.BaseServer.__init__(self, bound_socket.getsockname(), handler)
        self.socket = bound_socket
        self.seen = []
        threading.Thread(target=self.serve_forever, args=[None], daemon=True).start()

    def record(self, **fields):
        self.seen.append(fields)

    def requests(self):
        return [record for record in self.seen if record["event"] == "request"]

    def handle_error(self, request, client_address):
        """Tests cut connections on purpose. Anything else may be a mistake in a mock."""
        if not isinstance(sys.exc_info()[1], OSError):
            traceback.print_exc()


class TcpMock(Recorder, socketserver.ThreadingTCPServer):
    """With a PEM file of certificate and key, it speaks TLS."""

    def __init__(self, bound_socket, handler, certificate=None):
        self.tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self.tls:
            self.tls.load_cert_chain(certificate)
        bound_socket.listen(socket.SOMAXCONN)
        super().__init__(bound_socket, handler)

    def verify_request(self, request, client_address):
        self.record(event="connection")
        return True

    def finish_request(self, request, client_address):
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as stream:
            super().finish_request(stream, client_address)


class UdpMock(Recorder, socketserver.UDPServer):
    max_packet_size = 65536

    def verify_request(self, request, client_address):
        self.record(event="datagram")
        return True
