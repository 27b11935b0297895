"""Signals to tinyvm reach the command, and none of them leaves a VM or a lock behind."""

import fcntl
import os
import signal
from pathlib import Path

from harness import DEFAULT_SIGNALS, IMAGE, PATIENCE, QUICK, Case, is_alive, wait_until
from tiny_kernels import IDLE, kernel

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class Signals(Case):
    def start(self, script, *options, launcher=DEFAULT_SIGNALS):
        return self.spawn("run", *QUICK, *options, IMAGE, "--", "sh", "-c", script, launcher=launcher)

    def start_trapping(self, action, **keywords):
        traps = "".join(f"trap 'echo {each.name}; {action}' {each:d}; " for each in (*STOP_SIGNALS, signal.SIGUSR1))
        process = self.start(f"{traps}echo ready; while :; do sleep 9999 & wait $!; done 2>&-", **keywords)
        self.assertEqual(process.stdout.readline(), b"ready\n")
        return process

    def the_sandbox(self):
        def describe():
            names = self.tinyvm("ls", "-q").stdout.split()
            return names and "pids" in (facts := self.inspect(names[0])) and facts

        return wait_until(describe, "the sandbox")

    def assert_nothing_is_left(self, sandbox):
        wait_until(lambda: not any(map(is_alive, sandbox["pids"].values())), "the sandbox's processes to end")
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")
        self.assertFalse(os.path.exists(os.path.dirname(sandbox["socket"])))
        with open(IMAGE, "r+b") as image:
            fcntl.lockf(image, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def test_a_signal_fires_the_commands_trap(self):
        for number in STOP_SIGNALS:
            process = self.start_trapping("exit 9")
            sandbox = self.the_sandbox()
            process.send_signal(number)
            self.assertEqual(process.wait(PATIENCE), 9)
            self.assertEqual(process.stdout.read().decode(), f"{number.name}\n")
            self.assert_nothing_is_left(sandbox)

    def test_a_signal_during_boot_ends_the_run(self):
        never_ready = self.make_file("idle", kernel(IDLE))
        for number in *STOP_SIGNALS, signal.SIGKILL:
            process = self.start("true", "--kernel", never_ready)
            sandbox = self.the_sandbox()
            self.assertEqual(sandbox["state"], "booting")
            process.send_signal(number)
            self.assertIn(process.wait(PATIENCE), (128 + number, -number))
            self.assert_nothing_is_left(sandbox)

    def test_killing_tinyvm_during_a_command_ends_the_vm(self):
        process = self.start_trapping(":")
        sandbox = self.the_sandbox()
        process.kill()
        self.assert_nothing_is_left(sandbox)

    def test_the_third_signal_ends_a_command_that_will_not_stop(self):
        process = self.start_trapping(":")
        sandbox = self.the_sandbox()
        for number in signal.SIGUSR1, signal.SIGINT, signal.SIGINT:
            process.send_signal(number)
            self.assertEqual(process.stdout.readline().decode(), f"{number.name}\n")
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(PATIENCE), 130)
        self.assert_nothing_is_left(sandbox)

    def test_a_signal_gets_through_while_nobody_reads_the_output(self):
        process = self.start("exec yes")
        self.assertEqual(process.stdout.readline(), b"y\n")
        sandbox = self.the_sandbox()

        def signal_again():
            process.terminate()
            return process.poll() is not None

        wait_until(signal_again, "tinyvm to give up")
        self.assertIn(process.returncode, (128 + signal.SIGTERM, -signal.SIGTERM))
        self.assert_nothing_is_left(sandbox)

    def test_a_client_whose_reader_has_stalled_ends_at_a_signal_once_its_command_is_over(self):
        name = self.start_sandbox("--kernel", "min")
        for sandbox_lives in True, False:
            client = self.spawn("exec", name, "--", "yes", launcher=DEFAULT_SIGNALS)
            wait_until(lambda: "pipe_write" in Path(f"/proc/{client.pid}/wchan").read_text(), "the pipe to fill")
            if not sandbox_lives:
                self.tinyvm("kill", name)
            client.terminate()
            self.assertEqual(client.wait(PATIENCE), 143)

    def test_under_nohup_a_hangup_is_ignored(self):
        process = self.start_trapping("exit 9", launcher=(*DEFAULT_SIGNALS, "nohup"))
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGUSR1)
        self.assertEqual(process.stdout.read(), b"SIGUSR1\n")
        self.assertEqual(process.wait(PATIENCE), 9)

    def test_the_death_of_the_monitor_is_reported_and_cleaned_up(self):
        process = self.start_trapping(":")
        sandbox = self.the_sandbox()
        os.kill(sandbox["pids"]["monitor"], signal.SIGKILL)
        self.assertEqual(process.wait(PATIENCE), 125)
        self.assertRegex(process.stderr.read(), rb"\Atinyvm: tinyvm-monitor was killed by SIGKILL[^\n]*\n\Z")
        self.assert_nothing_is_left(sandbox)
