"""User, mount and network namespaces in which a test is root, and which its programs can enter."""

import ctypes
import os
import subprocess

from harness import PATIENCE

LIBC = ctypes.CDLL(None, use_errno=True)


class PrivateHost:
    """Pass `enter` as a program's preexec_fn. The program starts in /, so give it absolute paths."""

    def __init__(self, setup):
        self.holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", f"{setup}\necho ready; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if self.holder.stdout.readline() != b"ready\n":
            self.close()
            raise AssertionError(f"cannot set up namespaces with: {setup}")

    def enter(self):
        for kind in "user", "net", "mnt":
            if LIBC.setns(os.open(f"/proc/{self.holder.pid}/ns/{kind}", os.O_RDONLY), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter the {kind} namespace")

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], preexec_fn=self.enter, check=True, timeout=PATIENCE)

    def close(self):
        self.holder.communicate()
