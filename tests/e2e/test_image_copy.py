"""A large image is copied in the background, and may be rebuilt meanwhile."""

import fcntl
import os
import subprocess
from pathlib import Path

from harness import QuickCase, wait_until
from test_lifecycle import copy_image

MIB = 1 << 20
ATTRIBUTE = "user.tinyvm.source"
READ_AFRESH = "echo 3 >/proc/sys/vm/drop_caches; cat /etc/group"


class Copies(QuickCase):
    def setUp(self):
        self.addCleanup(self.remove_sandboxes)
        self.image = Path(copy_image(f"{self.scratch}/image"))
        self.base = Path(self.home, "sandboxes/box/base.img")

    def enlarge(self):
        """Returns what it adds, past the file system."""
        with open(self.image, "ab") as file:
            file.write(added := os.urandom(MIB) * 66)
        return added

    def assert_becomes_whole(self, base, added):
        wait_until(lambda: ATTRIBUTE not in os.listxattr(base), "the copy to be whole")
        with open(base, "rb") as file:
            file.seek(-len(added), os.SEEK_END)
            self.assertTrue(file.read() == added)

    def interrupt_copy(self):
        """Leaves a stopped sandbox whose copy lacks /etc/group, as docs/formats.md describes one."""
        self.run_guest("echo mine >/note", "--name", "box", image=self.image)
        block = int(subprocess.check_output(["debugfs", "-R", "bmap /etc/group 0", self.image],
                                            stderr=subprocess.DEVNULL))
        self.base.chmod(0o600)
        with open(self.base, "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, 16 * MIB)
            os.pwrite(file.fileno(), b"X" * 4096, block * 4096)
        info = self.image.stat()
        stamp = "%d %d %d.%09d" % (info.st_ino, info.st_size, *divmod(info.st_mtime_ns, 10**9))
        os.setxattr(self.base, ATTRIBUTE, stamp.encode().ljust(96, b"\0") + bytes(self.image))

    def test_a_named_sandbox_outlives_an_image_that_is_rewritten_at_once(self):
        added = self.enlarge()
        self.start_sandbox("--name", "box", image=self.image)
        self.image.write_bytes(b"rebuilt in place")
        self.assertIn(b"root:", self.sh("box", READ_AFRESH).stdout)
        self.assert_becomes_whole(self.base, added)

    def test_a_fork_outlives_an_image_that_is_deleted_at_once(self):
        added = self.enlarge()
        self.tinyvm("fork", self.start_sandbox(image=self.image), "box")
        self.image.unlink()
        self.tinyvm("kill", "box")
        self.tinyvm("start", "box")
        self.assertIn(b"root:", self.sh("box", READ_AFRESH).stdout)
        self.assert_becomes_whole(self.base, added)

    def test_the_guest_reads_the_image_and_a_writer_waits_until_the_copy_is_whole(self):
        self.interrupt_copy()
        with open(self.base) as slow_filler:
            fcntl.flock(slow_filler, fcntl.LOCK_EX)
            self.tinyvm("start", "box")
            self.assertIn(b"root:", self.sh("box", READ_AFRESH).stdout)
            self.assertRaises(BlockingIOError, os.open, self.image, os.O_WRONLY | os.O_NONBLOCK)
        self.image.write_bytes(b"rebuilt in place")
        self.assertNotIn(ATTRIBUTE, os.listxattr(self.base))
        self.assertRegex(self.sh("box", f"{READ_AFRESH} /note").stdout, rb"(?s)root:.*mine")

    def test_an_interrupted_copy_needs_its_image_and_is_then_finished(self):
        self.interrupt_copy()
        self.image.rename(moved := f"{self.scratch}/moved")
        for command in "start box", "image export -q box exported.img":
            self.assert_refused(command.split(), "was interrupted", str(self.image))
        os.rename(moved, self.image)
        self.tinyvm("image", "export", "-q", "box", "exported.img")
        self.assertRegex(self.run_guest("cat /etc/group /note", image="exported.img").stdout, rb"(?s)root:.*mine")
