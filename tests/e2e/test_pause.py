"""Pause and resume: streams, CPU, the clock, and a pause that the guest asks for."""

import os
import subprocess
import threading
import time
import zlib
from pathlib import Path

from harness import PATIENCE, Case, scaled, wait_until
from private_host import PrivateHost


class Traffic:
    """Counts what a process prints and, with `echo`, keeps it fed with bytes that must come back."""

    def __init__(self, process, echo):
        self.process = process
        self.sent = self.received = self.sent_sum = self.received_sum = 0
        self.echo = self.feeding = echo
        self.threads = [threading.Thread(target=work, daemon=True) for work in (self.feed, self.drain)]
        for thread in self.threads:
            thread.start()

    def feed(self):
        while self.feeding:
            block = os.urandom(30011)
            self.process.stdin.write(block)
            self.sent += len(block)
            self.sent_sum = zlib.crc32(block, self.sent_sum)

    def drain(self):
        while block := self.process.stdout.read1(65536):
            self.received += len(block)
            self.received_sum = zlib.crc32(block, self.received_sum)

    def finish(self):
        self.feeding = False
        self.threads[0].join()
        self.process.stdin.close()
        self.threads[1].join()
        return self.process.wait(PATIENCE), self.process.stderr.read()


def work_done(pids):
    """Every thread's CPU time and context switches."""
    tasks = [task for pid in pids for task in sorted(Path(f"/proc/{pid}/task").iterdir())]
    return [((task / "stat").read_text().rpartition(")")[2].split()[11:13],
             [line for line in (task / "status").read_text().splitlines() if "ctxt_switches" in line])
            for task in tasks]


class Pause(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.host = PrivateHost("ip tuntap add tap0 mode tap; ip address add 192.0.2.1/24 dev tap0; ip link set tap0 up")
        cls.addClassCleanup(cls.host.close)
        cls.vm = cls.start_sandbox("--name", "napper", "--cpus", "2", "--guest-pause", "--net", "tap:tap0",
                                   "--ip", "192.0.2.2/24", preexec_fn=cls.host.enter)

    def tearDown(self):
        self.tinyvm("resume", self.vm)

    def assert_clock_is_right(self, since):
        guest = int(self.sh(self.vm, "date +%s").stdout)
        self.assertTrue(since - 2 <= guest <= time.time() + 1, f"{guest} is not between {since} and now")

    def test_cycles_under_disk_network_and_vsock_traffic_lose_nothing(self):
        self.sh(self.vm, "exec nc -l -p 7 -e cat", "-d")
        wait_until(lambda: b":7 " in self.sh(self.vm, "netstat -ltn").stdout, "the guest to listen")
        socat = subprocess.Popen(["socat", "-t", str(PATIENCE), "-", "TCP:192.0.2.2:7"], preexec_fn=self.host.enter,
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(socat.__exit__, None, None, None)
        self.addCleanup(socat.kill)
        streams = [Traffic(socat, echo=True), Traffic(self.spawn("exec", self.vm, "--", "cat"), echo=True),
                   Traffic(self.spawn("exec", self.vm, "--", "disk_churn"), echo=False)]
        for cycle in range(scaled(8, 200)):
            for stream, before in [(stream, stream.received) for stream in streams]:
                wait_until(lambda: stream.received > before or stream.process.poll() is not None,
                           f"{stream.process.args} to move in cycle {cycle}")
                self.assertIsNone(stream.process.poll())
            self.tinyvm("pause", self.vm)
            self.tinyvm("resume", self.vm)
        for stream in streams:
            self.assertEqual(stream.finish(), (0, b""))
            if stream.echo:
                self.assertEqual((stream.received, stream.received_sum), (stream.sent, stream.sent_sum))

    def test_a_paused_sandbox_uses_no_cpu_though_its_guest_spins_and_input_waits(self):
        spinner = self.spawn("exec", self.vm, "--", "sh", "-c",
                             "spin() { while :; do :; done; }; spin & a=$!; spin & echo up; cat; kill $a $!")
        spinner.stdout.readline()
        pids = self.inspect(self.vm)["pids"].values()

        def rests():
            before = work_done(pids)
            time.sleep(2)
            return work_done(pids) == before

        wait_until(lambda: not rests(), "the spinning to show")
        self.tinyvm("pause", self.vm)
        spinner.stdin.write(b"typed meanwhile")
        spinner.stdin.flush()
        self.host.sh("echo frame | socat -u - UDP-SENDTO:192.0.2.2:9")
        wait_until(rests, "two seconds in which no thread runs")
        self.tinyvm("resume", self.vm)
        self.assertEqual(spinner.communicate(timeout=PATIENCE), (b"typed meanwhile", b""))

    def test_the_clock_is_right_after_a_pause_and_uptime_never_goes_back(self):
        self.assert_clock_is_right(time.time())
        uptime = float(self.sh(self.vm, "cat /proc/uptime").stdout.split()[0])
        self.tinyvm("pause", self.vm)
        time.sleep(scaled(4, 30))
        resumed = time.time()
        self.tinyvm("resume", self.vm)
        self.assert_clock_is_right(resumed)
        self.assertGreater(float(self.sh(self.vm, "cat /proc/uptime").stdout.split()[0]), uptime)
        self.assertNotRegex(self.sh(self.vm, "dmesg").stdout, rb"lockup|detected.*stall|blocked for more")

    def test_a_clock_that_has_fallen_behind_is_set_by_a_resume(self):
        self.sh(self.vm, "date -s '2001-01-01 00:00:00'")
        self.tinyvm("pause", self.vm)
        resumed = time.time()
        self.tinyvm("resume", self.vm)
        self.assert_clock_is_right(resumed)

    def test_a_clock_that_is_ahead_is_set_back_after_a_resume(self):
        self.sh(self.vm, "date -s '2099-01-01 00:00:00'")
        self.tinyvm("pause", self.vm)
        self.tinyvm("resume", self.vm)
        wait_until(lambda: abs(int(self.sh(self.vm, "date +%s").stdout) - time.time()) < 3, "the clock")

    def test_a_command_that_needs_the_guest_says_that_it_is_paused(self):
        self.tinyvm("pause", self.vm)
        for args in ("exec", self.vm, "--", "true"), ("attach", self.vm), ("cp", f"{self.vm}:/etc/passwd", "."):
            self.assert_refused(args, "is paused", f"tinyvm resume {self.vm}")
        self.assertEqual(self.inspect(self.vm)["state"], "paused")
        self.assertIn(b"the sandbox started", self.tinyvm("logs", self.vm).stdout)

    def test_repeated_and_racing_orders_are_all_answered(self):
        for verb in "resume", "pause", "pause", "resume":
            self.tinyvm(verb, self.vm)
        for racer in [self.spawn(verb, self.vm) for verb in 4 * ("pause", "resume")]:
            self.assertEqual((racer.communicate(timeout=PATIENCE), racer.returncode), ((b"", b""), 0))
        self.tinyvm("resume", self.vm)
        self.sh(self.vm, "true")

    def test_a_guest_that_may_pause_itself_waits_to_be_resumed(self):
        client = self.spawn("exec", "-u", "user", self.vm, "--", "sh", "-c", "/run/tinyvm/pause && echo back")
        wait_until(lambda: self.inspect(self.vm)["state"] == "paused", "the guest to pause")
        self.assertIsNone(client.poll())
        self.tinyvm("resume", self.vm)
        self.assertEqual(client.communicate(timeout=PATIENCE), (b"back\n", b""))
        self.assertIn(b"the guest asked for a pause", self.tinyvm("logs", self.vm).stdout)

    def test_a_guest_cannot_pause_itself_unless_its_owner_allows_it(self):
        program = self.sh(self.vm, "cat /run/tinyvm/pause").stdout
        result = self.run_guest("test ! -e /run/tinyvm/pause && cat >/pause && chmod +x /pause && /pause",
                                "--kernel", "min", input=program, status=1)
        self.assertIn(b"--guest-pause", result.stderr)

    def test_a_paused_sandbox_can_be_stopped_in_order_or_killed(self):
        name = self.start_sandbox("--name", "dozer", "--kernel", "min")
        self.sh(name, "echo unsynced >/file")
        for verb in "pause", "stop", "start":
            self.tinyvm(verb, name)
        self.assertEqual(self.sh(name, "cat /file").stdout, b"unsynced\n")
        self.tinyvm("pause", name)
        self.tinyvm("kill", name)
        self.assertEqual(self.inspect(name)["reason"], "killed")
