"""`boot`: a bare machine whose serial port is tinyvm's stdin and stdout."""

import json
import os
import random
import signal
import stat
import subprocess
import termios

from harness import DEFAULT_SIGNALS, IMAGE, PATIENCE, Case, scaled
from tiny_kernels import BOOT_MARKER, CRASH, CRASH_REASON, HALT, IDLE, kernel, say

BOOT = ("boot", "--mem", "64M")


def cpio(*entries):
    """An archive in the newc format, from (name, mode, data)."""
    archive = b""
    for inode, (name, mode, data) in enumerate([*entries, (b"TRAILER!!!", 0, b"")]):
        fields = inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0
        for part in b"070701" + b"%08x" * 13 % fields + name + b"\0", data:
            archive += part + bytes(-len(part) % 4)
    return archive


class Linux(Case):
    def initramfs(self, script):
        busybox = subprocess.run(["debugfs", "-R", "cat /bin/busybox", IMAGE], capture_output=True, check=True).stdout
        program = stat.S_IFREG | 0o755
        return self.make_file("initrd", cpio((b"busybox", program, busybox),
                                             (b"init", program, b"#!/busybox sh\n" + script.encode())))

    def test_an_initramfs_runs_and_any_bytes_cross_the_serial_port_both_ways(self):
        data = bytes(range(256)) + random.randbytes(scaled(2048, 1 << 20))
        # stty waits until the output has left the port.
        initrd = self.initramfs(f"/busybox stty raw -echo; echo ready; /busybox head -c {len(data)} >/data\n"
                                "/busybox cat /data; /busybox stty sane; /busybox reboot -f")
        process = self.spawn(*BOOT, "--initrd", initrd, "--cmdline", "loglevel=0")
        self.assertIn(b"ready\n", iter(process.stdout.readline, b""))
        # Each byte takes several VM exits, so a mebibyte takes the lab a quarter of an hour.
        self.assertTrue(process.communicate(data, scaled(1, 5) * PATIENCE) == (data, b""))
        self.assertEqual(process.returncode, 0)

    def test_an_image_boots_to_a_shell_on_the_terminal_and_is_not_written(self):
        before = os.stat(IMAGE).st_mtime_ns
        terminal = self.on_terminal(*BOOT, "--cmdline", "quiet init=/bin/sh", IMAGE)
        terminal.expect(b"# ")
        terminal.type(b"echo $((6 * 7)) >/file; sync; cat /file\r")
        terminal.expect(b"\n42\r\n")
        terminal.type(b"poweroff -f\r")
        self.assertEqual(terminal.finish(), 0)
        self.assertEqual(os.stat(IMAGE).st_mtime_ns, before)

    def test_a_panic_shows_on_the_console_and_fails_the_command(self):
        result = self.tinyvm(*BOOT, "--kernel", "min", "--cmdline", "quiet", status=125)
        self.assertIn(b"Kernel panic", result.stdout)
        self.assertRegex(result.stderr, rb"\Atinyvm: [^\n]*panicked[^\n]*\n\Z")


class TinyKernels(Case):
    def boot(self, code, *options):
        return *BOOT, "--kernel", self.make_file("kernel", kernel(code)), *options

    def read_json(self, name):
        with open(f"{self.scratch}/{name}") as file:
            return json.load(file)

    def test_until_marker_stops_the_machine_at_the_marker_and_times_it(self):
        result = self.tinyvm(*self.boot(say(b"before") + BOOT_MARKER + IDLE, "--until-marker", "--timeline=times"))
        self.assertEqual((result.stdout, result.stderr), (b"before", b""))
        phases = self.read_json("times")["phases_ns"]
        self.assertLess(phases["first_instruction"], phases["boot_marker"])

    def test_otherwise_the_machine_runs_on_past_the_marker(self):
        self.assertEqual(self.tinyvm(*self.boot(BOOT_MARKER + say(b"after") + HALT)).stdout, b"after")

    def test_a_machine_that_ends_without_the_awaited_marker_is_a_failure(self):
        self.assert_refused(self.boot(HALT, "--until-marker"), "marker")

    def test_a_crash_is_a_failure_after_the_last_output(self):
        result = self.tinyvm(*self.boot(say(b"last") + CRASH, "--status-file", "status"), status=125)
        self.assertEqual(result.stdout, b"last")
        self.assertEqual(self.read_json("status")["reason"], CRASH_REASON)

    def test_the_console_can_go_to_a_file(self):
        log = self.make_file("log", b"from an earlier and longer run")
        self.assertEqual(self.tinyvm(*self.boot(say(b"logged") + HALT, "--console", log)).stdout, b"")
        with open(log) as file:
            self.assertEqual(file.read(), "logged")

    def test_a_timeout_stops_the_machine(self):
        self.assertIn(b"timed out", self.tinyvm(*self.boot(IDLE, "--timeout", "300ms"), status=124).stderr)

    def test_a_signal_stops_the_machine(self):
        process = self.spawn(*self.boot(say(b"up") + IDLE), launcher=DEFAULT_SIGNALS)
        self.assertEqual(process.stdout.read(2), b"up")
        process.terminate()
        self.assertEqual(process.wait(PATIENCE), 128 + signal.SIGTERM)
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")

    def test_the_detach_keys_stop_the_machine_and_restore_the_terminal(self):
        terminal = self.on_terminal(*self.boot(say(b"up") + IDLE))
        terminal.expect(b"up")
        terminal.type(b"\x10\x11")
        self.assertEqual(terminal.finish(), 0)
        self.assertTrue(termios.tcgetattr(terminal.slave)[3] & termios.ICANON)
