"""The guest is told the truth about the host's writes and syncs, and outlives their failure."""

import errno
import os
import queue
import random

from disk_calls import DiskCalls
from harness import COLD, IMAGE, PATIENCE, QUICK, Case, QuickCase, with_mounts

GIB = 1 << 30
LOST = rb"tinyvm: [^\n]*the host failed some of its writes[^\n]*\n\Z"


class Intercepted(QuickCase):
    def setUp(self):
        self.calls = DiskCalls()
        self.disk = self.make_file("disk.img", size=2 * GIB)
        self.addCleanup(self.remove_sandboxes)

    def start_shell(self, *options):
        """Commands come from the page cache, so that they run while a disk is held up."""
        self.shell = self.spawn("run", *QUICK, "--disk", self.disk, *options, IMAGE, "--", "sh", **self.calls.options)
        self.assertEqual(self.ask("exec 2>&1; cat /bin/busybox >/dev/null; sync; echo ready"), "ready")

    def on_sync(self, handler):
        self.calls.handler = lambda call: (handler if call.is_sync else self.calls.allow)(call)

    def tell(self, command):
        self.shell.stdin.write(f"{command}\n".encode())
        self.shell.stdin.flush()

    def ask(self, command):
        self.tell(command)
        return self.shell.stdout.readline().decode().rstrip()

    def finish(self, status=0):
        """Returns what tinyvm said."""
        said = self.shell.communicate(b"exit 0\n", PATIENCE)[1]
        self.assertEqual(self.shell.returncode, status, said)
        return said

    def test_the_hosts_sync_ends_before_the_guests_does(self):
        self.start_shell("--name", "kept")
        for path in "/dev/vdb", "/file":
            held = queue.Queue()
            self.on_sync(held.put)
            self.tell(f"echo data | dd of={path} conv=fsync status=none && echo synced &")
            call = held.get(timeout=PATIENCE)
            self.assertEqual(self.ask("sleep 0.5; echo waiting"), "waiting")
            self.calls.handler = self.calls.allow
            self.calls.allow(call)
            while not held.empty():
                self.calls.allow(held.get())
            self.assertEqual(self.ask("wait"), "synced")
        self.assertEqual(self.finish(), b"")

    def test_a_shares_slow_sync_holds_up_no_other_request_and_its_result_arrives(self):
        self.start_shell("--kernel", "default", "--share", "user:/shared")
        held = queue.Queue()
        self.on_sync(held.put)
        self.tell("cd /shared; echo data >slow; sync -d slow &")
        call = held.get(timeout=PATIENCE)
        self.assertEqual(self.ask("for n in $(seq 20); do echo $n >other$n; done; cat other20"), "20")
        self.calls.handler = self.calls.allow
        self.calls.answer(call, error=errno.ENOSPC)
        self.assertIn("No space left", self.ask("wait"))
        self.assertEqual(self.ask("sync -d slow; echo $?"), "0")
        self.assertEqual(self.finish(), b"")

    def test_a_failed_sync_reaches_the_guest_and_is_never_forgotten(self):
        write = "echo $(echo data | dd of=/dev/vdb conv=fsync status=none 2>&1)"
        self.start_shell()
        self.on_sync(lambda call: self.calls.answer(call, error=errno.EIO))
        self.assertIn("Input/output error", self.ask(write))
        # The host's kernel reports lost writes only once, so a later sync that works proves nothing.
        self.calls.handler = self.calls.allow
        self.assertIn("Input/output error", self.ask(write))
        self.assertRegex(self.finish(125), rb"\Atinyvm: disk vdb: a sync failed[^\n]*Input/output error[^\n]*\n" + LOST)

    def test_short_writes_are_completed_and_one_that_ends_in_a_full_disk_fails(self):
        data = random.randbytes(64 * 1024)
        source = self.make_file("source.img", data)
        room = len(data)

        def write_a_little(call):
            # Only the extra disk reaches this far.
            if call.is_sync or call.offset < GIB:
                self.calls.allow(call)
            elif (at := call.offset - GIB) >= room:
                self.calls.answer(call, error=errno.ENOSPC)
            elif at >= len(data) // 2:
                self.calls.allow(call)
            else:
                self.calls.answer(call, os.pwrite(disk.fileno(), data[at:at + 512], call.offset))

        disk = self.closed_at_end(open(self.disk, "r+b"))
        copy = "echo $(dd if=/dev/vdc of=/dev/vdb bs=64k seek=16384 oflag=direct status=none 2>&1; echo $?)"
        self.start_shell("--disk", f"{source}:ro")
        self.calls.handler = write_a_little
        self.assertEqual(self.ask(copy), "0")
        self.assertTrue(os.pread(disk.fileno(), len(data) + 512, GIB) == data + bytes(512))
        room = 2048
        self.assertIn("Input/output error", self.ask(copy))
        self.assertRegex(self.finish(125), rb"\Atinyvm: disk vdb: a write failed[^\n]*No space left[^\n]*\n" + LOST)


class OutOfRoom(Case):
    def assert_survives(self, target, cause, *options, launcher, is_kept):
        fill = f"dd if=/dev/zero {target} bs=1M count=8 conv=fsync status=none 2>&1"
        result = self.run_guest(f"{fill}; {fill}; echo alive", *options, launcher=launcher, status=125 * is_kept)
        self.assertRegex(result.stdout, rb"(?s)Input/output error.*\nalive\n\Z")
        self.assertRegex(result.stderr, rf"\Atinyvm: disk vd.: a write failed[^\n]*{cause}[^\n]*\n".encode() +
                         (LOST if is_kept else rb"\Z"))

    def test_a_file_size_limit_gives_the_guest_errors_and_is_named_once(self):
        # The limit is beyond the root's layer, and inside a request, which is first cut short and then refused.
        disk = self.make_file("disk.img", size=2 * GIB)
        self.assert_survives("of=/dev/vdb seek=1021", "File too large", "--disk", disk,
                             launcher=("prlimit", f"--fsize={GIB + 4096}"), is_kept=True)

    def test_a_full_host_gives_the_guest_errors_and_is_named_once(self):
        small_home = with_mounts("mkdir -p home; mount -t tmpfs -o size=2m none home")
        self.assert_survives("of=/file", "No space left", *COLD, launcher=small_home, is_kept=False)
