"""A host that fails, or kills any process at any moment, loses nothing synced and is left tidy."""

import contextlib
import errno
import os
import random
import signal
import time
from pathlib import Path

from harness import BUILD, COLD, IMAGE, PATIENCE, QUICK, WARM, Case, is_alive, scaled, wait_until

ONE_LINE = rb"\Atinyvm: [^\n]+\n\Z"


def read(path):
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


class TidyCase(Case):
    """Its processes are told from others by a value of RLIMIT_RTTIME, which they inherit and never use."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.mark = random.SystemRandom().randrange(10**12, 10**13)
        cls.marked = ("prlimit", f"--rttime={cls.mark}")

    def processes(self):
        pids = [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and f" {self.mark} " in read(f"/proc/{pid}/limits")]
        return {pid: read(f"/proc/{pid}/comm").strip() for pid in pids if is_alive(pid)}

    def assert_tidy(self, *kept):
        wait_until(lambda: not self.processes(), "every process to end")
        self.assertEqual(sorted(path.name for path in Path(self.home).glob("sandboxes/*")), list(kept))


class FailingHost(TidyCase):
    def test_running_out_of_descriptors_at_each_step_of_a_start_is_named(self):
        for limit in range(4, 100):
            result = self.run_guest("echo hi", "--kernel", "min", "--name", "few", *COLD, status=None,
                                    launcher=(*self.marked, f"--nofile={limit}"))
            if result.returncode == 0:
                break
            with self.subTest(limit=limit):
                self.assertEqual(result.returncode, 125)
                self.assertRegex(result.stderr, ONE_LINE)
                self.assertIn(b"many open files", result.stderr)
                self.assertEqual(list(Path(self.home).glob("sandboxes/*")), [])
        self.assertEqual((result.stdout, limit > 10), (b"hi\n", True))
        self.tinyvm("rm", "few")
        self.assert_tidy()

    def test_a_sandbox_that_cannot_be_stored_is_named_and_leaves_nothing(self):
        for call, code in (("mkdirat", errno.ENOSPC), ("fsync", errno.EIO), ("pwrite64", errno.ENOSPC),
                           ("ftruncate", errno.EIO), ("renameat", errno.ENOSPC), ("bind", errno.ENOSPC)):
            with self.subTest(call=call):
                launcher = (*self.marked, f"{BUILD}/tests/host/failing_call", call, str(code))
                self.assert_refused(("run", *QUICK, "--name", "new", IMAGE, "--", "true"), os.strerror(code),
                                    launcher=launcher)
        self.assert_tidy()


class Killed(TidyCase):
    HELPERS = ("--share", "user:/work", "--allow", "api.test")
    VICTIMS = scaled(["tinyvm-keeper"],
                     ["tinyvm-keeper", "tinyvm-monitor", "tinyvm", "tinyvm-fs", "tinyvm-broker", "tinyvm-net"] * 5)

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.random = random.Random(1)
        cls.seconds = {}
        cls.start_sandbox("--name", "box", *scaled(("--kernel", "min"), cls.HELPERS), launcher=cls.marked)
        cls.sums = cls.sh("box", "md5sum /etc/passwd").stdout

    def timed(self, *args):
        began = time.monotonic()
        self.tinyvm(*args, launcher=self.marked)
        self.seconds[args[0]] = time.monotonic() - began

    def check_and_add_data(self):
        """The frame starts tinyvm-net, where there is a network."""
        Killed.sums += self.sh("box", """set -e; [ ! -e /sys/class/net/eth0 ] || arping -qc 1 -I eth0 10.0.2.2 || true
            md5sum -c >&2; file=$(mktemp -p /); head -c 50000 /dev/urandom >$file; md5sum $file; sync""",
                             input=self.sums).stdout

    def kill_during(self, args, victim):
        """At a moment drawn from the time that the command took when it was left alone."""
        client = self.spawn(*args, launcher=self.marked)
        time.sleep(self.random.random() * self.seconds[args[0]])
        for pid in [pid for pid, name in self.processes().items() if name == victim]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        said = client.communicate(timeout=PATIENCE)[1]
        if client.returncode not in (0, -signal.SIGKILL):
            self.assertRegex(said, ONE_LINE)
            self.assertRegex(said, rf"{victim} (was killed|has ended)|ended while it was being saved".encode())
        self.tinyvm("stop", "box", status=None)
        self.assert_tidy("box")

    def test_what_was_synced_survives_the_death_of_any_process_in_a_start_or_a_stop(self):
        self.timed("stop", "box")
        self.timed("start", "box")
        for victim in self.VICTIMS:
            self.check_and_add_data()
            self.kill_during(("stop", "box"), victim)
            self.kill_during(("start", "box"), victim)
            self.timed("start", "box")
        self.check_and_add_data()

    def test_a_snapshot_is_whole_after_the_death_of_any_process_while_it_is_replaced(self):
        save = ("snapshot", "create", "box", "kept")
        self.check_and_add_data()
        self.timed(*save)
        sums = self.sums
        for victim in self.VICTIMS:
            self.kill_during(save, victim)
            self.tinyvm("snapshot", "verify", "kept")
            self.timed("start", "box")
            self.check_and_add_data()
        self.tinyvm("run", "--from", "kept", "--", "md5sum", "-cs", input=sums)
        self.tinyvm("prune")
        self.assertEqual(os.listdir(f"{self.home}/snapshots"), ["kept"])


class Soak(TidyCase):
    def test_boot_after_boot_fails_never_and_leaks_nothing(self):
        kinds = [("--kernel", "min"), ("--kernel", "min", "--name", "named", "--rm")] * 4
        kinds += [("--cpus", "2"), ("--share", "user:/work", "--allow", "api.test")]
        for number in range(int(os.environ.get("TINYVM_BOOTS", scaled(1, 500)))):
            result = self.run_guest(f"echo {number} >/file; cat /file -; exit {number % 100}", *kinds[number % len(kinds)],
                                    *(WARM if number % 3 else COLD), input=b"in", status=number % 100, launcher=self.marked)
            self.assertEqual((result.stdout, result.stderr), (f"{number}\nin".encode(), b""))
            if number % 50 == 49:
                self.assert_tidy()
                print(f"     {number + 1} boots", flush=True)
        self.assert_tidy()
        self.assertEqual(self.stored_paths(), [])
