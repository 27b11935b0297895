"""Files that change underneath a sandbox are noticed, and others that hold a sandbox hold up nobody."""

import fcntl
import os
import signal
import subprocess
from pathlib import Path

from harness import PATIENCE, QUICK, QuickCase, wait_until
from test_lifecycle import copy_image

MIB = 1 << 20


class Changed(QuickCase):
    def test_an_image_that_is_overwritten_does_not_show_through_or_get_into_a_snapshot(self):
        image = copy_image(f"{self.scratch}/overwritten.img")
        block = int(subprocess.check_output(["debugfs", "-R", "bmap /etc/group 0", image], stderr=subprocess.DEVNULL))
        shell = self.spawn("run", *QUICK, "--name", "box", "--rm", image, "--", "sh", "-c",
                           "cat /bin/busybox >/dev/null; test -e /etc/group && echo ready; read _; cat /etc/group")
        self.assertEqual(shell.stdout.readline(), b"ready\n")
        with open(image, "r+b") as file:
            os.pwrite(file.fileno(), b"XXXX", block * 4096)
        self.assert_refused(("snapshot", "create", "box", "mixed"), "overwritten.img has been changed")
        self.assertEqual(self.tinyvm("snapshot", "ls", "-q").stdout, b"")
        output, said = shell.communicate(b"\n", PATIENCE)
        self.assertEqual(output, b"")
        self.assertIn(b"the image has been changed since the sandbox started", said)

    def test_an_image_that_is_replaced_by_a_rename_stays_as_it_was(self):
        name = self.start_sandbox(image=copy_image(f"{self.scratch}/renamed.img"))
        os.rename(self.make_file("new.img", b"new"), f"{self.scratch}/renamed.img")
        self.tinyvm("snapshot", "create", name, "old")
        self.addCleanup(self.tinyvm, "snapshot", "rm", "old")
        self.assertIn(b"root:", self.tinyvm("run", "--from", "old", "--", "cat", "/etc/group").stdout)

    def test_a_read_only_disk_that_has_changed_is_not_saved(self):
        name = self.start_sandbox("--disk", self.make_file("data.img", size=MIB) + ":ro")
        self.make_file("data.img", b"other", MIB)
        self.assert_refused(("snapshot", "create", name, "mixed"), "data.img", "has been changed")

    def test_damage_in_the_log_is_named_and_hides_nothing_behind_it(self):
        self.run_guest("echo earlier", "--name", "diarist")
        with open(f"{self.home}/sandboxes/diarist/log", "r+b") as log:
            os.pwrite(log.fileno(), b"\x40", 15)
        self.assertRegex(self.tinyvm("logs", "diarist").stdout, rb"(?s)the log is damaged here.*\| earlier\n")
        raw = self.tinyvm("logs", "--raw", "diarist")
        self.assertEqual(raw.stdout, b"earlier\n")
        self.assertIn(b"the log is damaged", raw.stderr)


class Held(QuickCase):
    def test_a_sandbox_that_is_being_exported_is_listed_and_says_what_holds_it(self):
        self.run_guest("true", "--name", "box", "--disk-size", "64G")
        export = self.spawn("image", "export", "-q", "box", "out.img")
        while not list(Path(self.scratch).glob("out.img*")):
            self.assertIsNone(export.poll())
        export.send_signal(signal.SIGSTOP)
        self.assertRegex(self.tinyvm("ls").stdout, rb"(?m)^box +stopped ")
        self.assertEqual(self.inspect("box")["held_by"], "export")
        for command in "rm box", "rm --force box", "start box", "exec box", "cp box:/etc/group .", "image export box b":
            self.assert_refused(command.split(), "is being exported")
        self.tinyvm("stop", "box")
        export.terminate()
        export.send_signal(signal.SIGCONT)
        export.wait()
        self.tinyvm("rm", "box")

    def test_the_copy_of_a_large_image_is_announced_is_listed_and_can_be_interrupted(self):
        image = copy_image(f"{self.scratch}/large.img")
        with open(image, "ab") as file:
            os.posix_fallocate(file.fileno(), file.tell(), 70 * MIB)
        os.makedirs(f"{self.home}/bases", exist_ok=True)
        # As another sandbox does while it makes its own copy.
        self.addCleanup(os.close, other := os.open(f"{self.home}/bases", os.O_RDONLY))
        fcntl.flock(other, fcntl.LOCK_EX)
        first, second = (self.spawn("run", *QUICK, "--name", name, image, "--", "true") for name in ("first", "second"))
        for client in first, second:
            self.assertRegex(client.stderr.readline(), rb"\Atinyvm: copying the image.* of \d+")
        self.assertRegex(self.tinyvm("ls").stdout, rb"(?m)^first +booting ")
        first.kill()
        wait_until(lambda: b"first" not in self.tinyvm("ls", "-q").stdout, "the copy to be given up")
        fcntl.flock(other, fcntl.LOCK_UN)
        self.assertEqual(second.wait(PATIENCE), 0)

    def test_a_stop_that_a_kill_overtakes_fails(self):
        self.start_sandbox("--name", "stubborn")
        client = self.spawn("exec", "stubborn", "--", "sh", "-c", "trap 'echo term' TERM; echo; while :; do sleep 1; done")
        client.stdout.readline()
        stop = self.spawn("stop", "--grace", "1h", "stubborn")
        self.assertEqual(client.stdout.readline(), b"term\n")
        self.tinyvm("kill", "stubborn")
        self.assertIn(b"what it had not synced is lost", stop.communicate(timeout=PATIENCE)[1])
        self.assertEqual(stop.returncode, 125)
