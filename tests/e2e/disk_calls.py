"""Stands between the monitor and the host's kernel, and decides the fate of writes and syncs."""

import collections
import errno
import fcntl
import select
import socket
import struct
import threading

from harness import BUILD
from tiny_kernels import IS_ARM64

# From linux/seccomp.h.
NOTIF_RECV, NOTIF_SEND, FLAG_CONTINUE = 0xc0502100, 0xc0182101, 1
NOTIFICATION, RESPONSE = struct.Struct("Q8xi12x6Q"), struct.Struct("QqiI")
FDATASYNC = 83 if IS_ARM64 else 75

Call = collections.namedtuple("Call", "id is_sync offset")


class DiskCalls:
    """Start tinyvm with `options`. Each call goes to `handler`, which must see that it is answered."""

    def __init__(self):
        self.own_end, self.far_end = socket.socketpair()
        self.options = {
            "launcher": (f"{BUILD}/tests/host/without_uring", str(errno.EPERM), str(self.far_end.fileno())),
            "pass_fds": [self.far_end.fileno()]}
        self.handler = self.allow
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with self.own_end, self.far_end:
            listener_fd = socket.recv_fds(self.own_end, 1, 1)[1][0]
        with open(listener_fd, "rb", buffering=0) as self.listener:
            poll = select.poll()
            poll.register(self.listener, select.POLLIN)
            while not poll.poll()[0][1] & select.POLLHUP:
                try:
                    notification = fcntl.ioctl(self.listener, NOTIF_RECV, bytes(NOTIFICATION.size))
                    call_id, number, *args = NOTIFICATION.unpack(notification)
                    self.handler(Call(call_id, number == FDATASYNC, args[3]))
                except FileNotFoundError:
                    pass  # the caller was interrupted or killed

    def answer(self, call, result=0, error=0, flags=0):
        fcntl.ioctl(self.listener, NOTIF_SEND, RESPONSE.pack(call.id, result, -error, flags))

    def allow(self, call):
        self.answer(call, flags=FLAG_CONTINUE)
