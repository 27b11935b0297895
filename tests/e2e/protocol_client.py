"""A client of the control socket and the agent that uses only what docs/protocol.md says."""

import os
import socket
import struct

EXEC, ATTACH, GET, PUT, KERNEL_LOG = range(1, 6)
STDIN, STDIN_EOF, SIGNAL, RESIZE, DETACH = range(16, 21)
STARTED, STDOUT, STDERR, STDIN_TAKEN, SKIPPED, EXIT, ERROR = range(32, 39)
FILE, DATA, DIRECTORY, LEAVE, SYMLINK, HARD_LINK, END = range(48, 55)
TTY, DETACHED, READ_ONLY = 1, 2, 8
MAX_PAYLOAD = 65600
STDIN_WINDOW = 256 << 10


def strings(*texts):
    return b"".join(os.fsencode(text) + b"\0" for text in texts)


def frame(kind, payload=b"", version=1):
    return struct.pack("<IHH", len(payload), kind, version) + payload


def exec_frame(*argv, flags=0, window=(0, 0), timeout_ms=0, user="", directory="", env=()):
    return frame(EXEC, struct.pack("<IHHQ", flags, *window, timeout_ms) + strings(user, directory) +
                 struct.pack("<II", len(argv), len(env)) + strings(*argv, *env))


def attach_frame(session, flags=0, window=(0, 0), offset=0):
    return frame(ATTACH, struct.pack("<IIHHQ", session, flags, *window, offset))


def entry(kind, name, mode=0o755, seconds=0, target=""):
    return frame(kind, strings(name) + struct.pack("<IQI", mode, seconds, 0) + strings(target))


def file(name, contents, **attributes):
    return entry(FILE, name, **attributes) + frame(DATA, contents) + frame(DATA)


def unix_socket(path, action):
    """Connects or binds by way of the directory, whose own path may be too long for an address."""
    directory = os.open(os.path.dirname(path), os.O_PATH)
    result = socket.socket(socket.AF_UNIX)
    try:
        action(result, f"/proc/self/fd/{directory}/{os.path.basename(path)}")
    finally:
        os.close(directory)
    return result


class Connection:
    def __init__(self, path, request):
        """Sends a line, and whatever follows it, and keeps the answering line in `answer`."""
        self.socket = unix_socket(path, socket.socket.connect)
        self.reader = self.socket.makefile("rb")
        self.socket.sendall(request)
        self.answer = self.reader.readline()

    def close(self):
        self.reader.close()
        self.socket.close()

    def send(self, kind, payload=b""):
        self.socket.sendall(frame(kind, payload))

    def frames(self):
        """Each (type, payload), until the agent closes."""
        while header := self.reader.read(8):
            size, kind, version = struct.unpack("<IHH", header)
            if version != 1 or size > MAX_PAYLOAD:
                raise ValueError(f"a bad header: {header!r}")
            yield kind, self.reader.read(size)
            if kind in (EXIT, ERROR, END):
                return

    def communicate(self, data=b""):
        """Gives a session its whole stdin. Returns stdout, stderr and the fields of EXIT."""
        output = {STDOUT: b"", STDERR: b""}
        room, ended = STDIN_WINDOW, False
        for kind, payload in self.frames():
            if kind == EXIT:
                return output[STDOUT], output[STDERR], struct.unpack_from("<III", payload)
            if kind == ERROR:
                raise OSError(struct.unpack_from("<I", payload)[0], payload[4:-1].decode())
            if kind == STDIN_TAKEN:
                room += struct.unpack_from("<I", payload)[0]
            if kind in output:
                output[kind] += payload
            try:
                while size := min(len(data), room, 65536):
                    self.send(STDIN, data[:size])
                    data, room = data[size:], room - size
                if not data and not ended:
                    ended = True
                    self.send(STDIN_EOF)
            except (BrokenPipeError, ConnectionResetError):
                data = b""
        raise EOFError("the sandbox has ended")
