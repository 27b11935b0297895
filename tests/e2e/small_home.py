"""A test case whose TINYVM_HOME is a tmpfs that can be made full at any moment."""

import os
from pathlib import Path

from harness import Case
from private_host import PrivateHost

ROOMY_BYTES = 1 << 30


class SmallHome(Case):
    """`stored` is the home, as the test itself can reach it."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        os.makedirs(cls.home)
        cls.host = PrivateHost(f"mount -t tmpfs -o size={ROOMY_BYTES},mode=700 tmpfs {cls.home}")
        cls.stored = Path(f"/proc/{cls.host.holder.pid}/root{cls.home}")
        cls.addClassCleanup(cls.close_host)

    @classmethod
    def close_host(cls):
        cls.remove_sandboxes()
        cls.host.close()
        cls.host = None

    @classmethod
    def enter(cls):
        if cls.host:
            cls.host.enter()
            os.chdir(cls.scratch)

    @classmethod
    def tinyvm(cls, *args, **options):
        return super().tinyvm(*args, preexec_fn=cls.enter, **options)

    def spawn(self, *args, **options):
        return super().spawn(*args, preexec_fn=self.enter, **options)

    def used_bytes(self):
        info = os.statvfs(self.stored)
        return (info.f_blocks - info.f_bfree) * info.f_frsize

    def resize(self, size):
        """Given a source too, `mount` leaves out the old options, whose owner means nothing in the namespace."""
        return f"mount -o remount,size={size} tmpfs {self.home}"

    def leave_room(self, size_bytes):
        """It tries again if the guest has just written more than that."""
        resize = self.resize(f"$(($(df -B1 --output=used {self.home} | tail -n 1) + {size_bytes}))")
        self.host.sh(f"for _ in $(seq 20); do {resize} && exit; done; exit 1")

    def make_room(self):
        self.host.sh(self.resize(ROOMY_BYTES))
