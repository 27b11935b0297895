"""What the egress mocks share: a threaded server that records what it sees."""

import json
import socketserver
import threading


class Recorder:
    """Keeps records in `seen`, and prints them as JSON lines when run as a program."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 1024
    printing = False

    def __init__(self, *arguments):
        self.seen = []
        super().__init__(*arguments)

    def record(self, **fields):
        self.seen.append(fields)
        if self.printing:
            print(json.dumps(fields) + "\n", end="", flush=True)

    def handle_error(self, request, client_address):
        """Tests cut connections on purpose."""

    def start(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def main(self):
        self.printing = True
        self.record(event="listening", port=self.server_address[1])
        self.serve_forever()


class TcpMock(Recorder, socketserver.ThreadingTCPServer):
    def verify_request(self, request, client_address):
        self.record(event="connection")
        return True


class UdpMock(Recorder, socketserver.UDPServer):
    pass
