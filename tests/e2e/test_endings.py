"""However a run ends, its exit status, its one line and --status-file say how."""

import json
import os
import signal
from pathlib import Path

from harness import IMAGE, PATIENCE, QUICK, SMALL, TINYVM, Case, is_alive, state_of, wait_until
from tiny_kernels import IS_ARM64

STATUS_FILE = ("--status-file", "status.json")


class EndingCase(Case):
    def assert_status_file(self, **expected):
        with open(f"{self.scratch}/status.json") as file:
            written = json.load(file)
        self.assertEqual({key: written[key] for key in expected}, expected)


class CommandEndings(EndingCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox()

    def test_the_commands_own_status_is_passed_on_in_silence(self):
        for status in 0, 7, 125, 255:
            self.assertEqual(self.sh(self.name, f"exit {status}", *STATUS_FILE, status=status).stderr, b"")
            self.assert_status_file(reason="exit", status=status, signal=0, message="")

    def test_death_by_a_signal_gives_128_more_than_its_number(self):
        for number in signal.SIGKILL, signal.SIGPIPE:
            result = self.sh(self.name, f"kill -{number:d} $$", *STATUS_FILE, status=128 + number)
            self.assertEqual(result.stderr, b"")
            self.assert_status_file(reason="signal", signal=number, out_of_memory=False)

    def test_a_command_that_cannot_start_gives_126_or_127_and_is_named(self):
        self.sh(self.name, "touch /locked; chmod 000 /locked; echo '#!/missing' >/orphan; chmod +x /orphan")
        for command, status in ("missing", 127), ("/no/such", 127), ("/orphan", 127), ("/etc", 126), ("/locked", 126):
            result = self.tinyvm("exec", *STATUS_FILE, self.name, "--", command, status=status)
            self.assertRegex(result.stderr.decode(), rf"\Atinyvm: {command}: [^\n]+\n\Z")
            self.assert_status_file(reason="not-started", status=status)

    def test_an_unknown_user_or_directory_is_tinyvms_own_failure(self):
        for option, value in ("--user", "stranger"), ("--workdir", "/nowhere"):
            self.assert_refused(["exec", option, value, self.name, "--", "true"], value)

    def test_a_timeout_ends_even_a_command_that_ignores_sigterm(self):
        result = self.sh(self.name, "trap '' TERM; sleep 9999", "--timeout", "1s", *STATUS_FILE, status=124)
        self.assertEqual(result.stderr, b"tinyvm: timed out after 1s\n")
        self.assert_status_file(reason="timeout", status=124)

    def test_a_timeout_ends_all_that_the_command_started_and_an_exit_in_time_does_not(self):
        escape = "(setsid sh -c \"trap '' TERM; echo \\$\\$ >/tmp/pid; exec sleep 9999\" &); until [ -s /tmp/pid ]; do :; done"
        self.sh(self.name, escape, "--timeout", "1h")
        self.sh(self.name, "kill -9 $(cat /tmp/pid) && rm /tmp/pid")
        # A slow host may need longer to get as far as the child.
        for seconds in 2, 10, 60:
            self.sh(self.name, f"{escape}; sleep 9999", "--timeout", f"{seconds}s", status=124)
            if pid := self.sh(self.name, "cat /tmp/pid", status=None).stdout:
                break
        self.sh(self.name, f"while [ -e /proc/{int(pid)} ]; do sleep 0.1; done")

    def test_a_timeout_that_is_not_reached_changes_nothing(self):
        self.sh(self.name, "exit 3", "--timeout", "1h", status=3)

    def test_a_memory_hog_is_killed_with_advice_and_the_sandbox_lives_on(self):
        result = self.tinyvm("exec", *STATUS_FILE, self.name, "--", "fill_memory", "512", status=137)
        self.assertRegex(result.stderr, rb"\Atinyvm: [^\n]*128M of memory[^\n]*--mem\n\Z")
        self.assert_status_file(reason="signal", out_of_memory=True)

    def test_memory_is_blamed_for_a_shells_child_but_not_for_another_kill(self):
        self.sh(self.name, "fill_memory 512; exit $?", *STATUS_FILE, status=137)
        self.assert_status_file(reason="exit", out_of_memory=True)
        self.sh(self.name, "fill_memory 512; kill -9 $$", *STATUS_FILE, status=137)
        self.assert_status_file(reason="signal", out_of_memory=False)
        self.sh(self.name, "exit 137", *STATUS_FILE, status=137)
        self.assert_status_file(reason="exit", out_of_memory=False)
        self.assertEqual(self.sh(self.name, "kill -9 $$", status=137).stderr, b"")


class SlowClients(EndingCase):
    """A client that is stopped finds out only after the sandbox's last process has gone."""

    shape = QUICK

    def stall(self, *args):
        client = self.spawn(*args)
        self.assertEqual(client.stdout.readline(), b"up\n")
        client.send_signal(signal.SIGSTOP)
        return client

    def stall_copy(self, name, *paths):
        """A copy prints nothing. It has asked for its connection once it sleeps with two sockets."""
        def has_asked():
            sockets = sum(link.is_socket() for link in Path(f"/proc/{client.pid}/fd").iterdir())
            return sockets == 2 and state_of(client.pid) == "S"

        monitor = self.inspect(name)["pids"]["monitor"]
        os.kill(monitor, signal.SIGSTOP)
        client = self.spawn("cp", *paths)
        wait_until(has_asked, "the copy to connect")
        client.send_signal(signal.SIGSTOP)
        wait_until(lambda: state_of(client.pid) == "T", "the copy to stop")
        os.kill(monitor, signal.SIGCONT)
        return client

    def end(self, name, *args, **options):
        pids = self.inspect(name)["pids"].values()
        result = self.tinyvm(*args, **options)
        wait_until(lambda: not any(map(is_alive, pids)), "the processes to end")
        return result

    def assert_told(self, client, phrase):
        client.send_signal(signal.SIGCONT)
        self.assertIn(phrase, client.communicate(timeout=PATIENCE)[1])
        self.assertEqual(client.returncode, 125)

    def test_each_learns_how_a_sandbox_that_leaves_nothing_behind_ended(self):
        name = self.start_sandbox()
        clients = [self.stall("exec", *STATUS_FILE, name, "--", "sh", "-c", "echo up; exec sleep 9999"),
                   self.stall("attach", name)]
        clients += [self.stall_copy(name, TINYVM, f"{name}:/"), self.stall_copy(name, f"{name}:/etc", "copied")]
        self.assertIn(b"rebooted", self.end(name, "exec", name, "--", "reboot", "-f", status=125).stderr)
        for client in clients:
            self.assert_told(client, b"rebooted")
        self.assert_status_file(reason="reboot")

    def test_none_takes_a_later_run_for_its_own(self):
        waiting = ("--", "sh", "-c", "echo up; exec sleep 9999")
        clients = [self.stall("run", *self.shape, "--name", "twice", IMAGE, *waiting),
                   self.stall("exec", "twice", *waiting)]
        self.end("twice", "kill", "twice")
        self.tinyvm("start", "twice")
        for client in clients:
            self.assert_told(client, b"was killed")
        self.assertEqual(self.inspect("twice")["state"], "running")
        self.tinyvm("rm", "--force", "twice")


class RunEndings(EndingCase):
    def assert_guest_ends_the_run(self, script, reason, phrase, *options):
        self.assert_refused(["run", *SMALL, *STATUS_FILE, *options, IMAGE, "--", "sh", "-c", script], phrase)
        self.assert_status_file(reason=reason, status=125)
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")

    def test_poweroff_ends_the_run(self):
        self.assert_guest_ends_the_run("poweroff -f", "halt", "powered off")

    def test_halt_ends_the_run_with_several_cpus(self):
        self.assert_guest_ends_the_run("halt -f", "halt", "halted", "--cpus", "2")

    def test_reboot_ends_the_run(self):
        self.assert_guest_ends_the_run("reboot -f", "reboot", "rebooted")

    def test_a_panic_ends_the_run_and_its_cause_is_quoted(self):
        self.assert_guest_ends_the_run("echo c >/proc/sysrq-trigger", "panic", "panicked: sysrq triggered crash")

    if not IS_ARM64:
        def test_a_triple_fault_ends_the_run(self):
            self.assert_guest_ends_the_run("reboot -f", "triple-fault", "triple fault", "--cmdline", "reboot=t")

    def test_a_missing_command_gives_127(self):
        self.assertIn(b"missing", self.tinyvm("run", *SMALL, IMAGE, "--", "missing", status=127).stderr)

    def test_a_timeout_fires_while_input_stays_open_and_output_is_not_read(self):
        process = self.spawn("run", *SMALL, *STATUS_FILE, "--timeout", "500ms", IMAGE, "--", "yes")
        self.assertEqual(process.wait(PATIENCE), 124)
        self.assert_status_file(reason="timeout")
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")

    def test_a_run_that_never_starts_says_so_in_the_status_file(self):
        self.assert_refused(["run", *STATUS_FILE, "missing.img"], "missing.img")
        self.assert_status_file(reason="failed", status=125)
