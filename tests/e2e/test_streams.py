"""A command's arguments, input and output cross between host and guest byte for byte."""

import os
import random
import select
import signal
import time

from harness import IMAGE, PATIENCE, QUICK, WARM, Case, scaled

LINES = scaled(50000, 200000)
SEQUENCE = b"".join(b"%d\n" % number for number in range(1, LINES + 1))
RUN = ("run", *QUICK, *WARM, IMAGE)


class Streams(Case):
    def assert_same(self, actual, expected):
        self.assertTrue(actual == expected, f"{len(actual)} bytes for {len(expected)}, ending in {actual[-80:]!r}")

    def test_a_command_runs_in_a_guest_with_its_streams_and_status(self):
        result = self.run_guest("cat; echo err >&2; exit 7", input=b"in", status=7)
        self.assertEqual((result.stdout, result.stderr), (b"in", b"err\n"))

    def test_the_end_of_the_output_arrives_on_a_pipe(self):
        for _ in range(scaled(1, 100)):
            self.assert_same(self.tinyvm(*RUN, "--", "seq", "1", str(LINES)).stdout, SEQUENCE)

    def test_the_end_of_the_output_arrives_on_a_terminal(self):
        for _ in range(scaled(1, 100)):
            terminal = self.on_terminal(*RUN, "--", "seq", "1", str(LINES))
            self.assertEqual(terminal.finish(), 0)
            self.assert_same(terminal.output, SEQUENCE.replace(b"\n", b"\r\n"))
            self.doCleanups()

    def test_the_end_of_the_output_waits_for_a_slow_reader(self):
        for mode, newline in [("--no-tty", b"\n"), ("--tty", b"\r\n")] * scaled(1, 100):
            process = self.spawn(*RUN, mode, "--", "seq", "1", str(LINES))
            output = b""
            while data := os.read(process.stdout.fileno(), 8192):
                output += data
                time.sleep(0.03)
            self.assertEqual(process.wait(PATIENCE), 0)
            self.assert_same(output, SEQUENCE.replace(b"\n", newline))
            self.doCleanups()

    def test_a_command_that_ends_does_not_wait_for_the_end_of_its_input(self):
        process = self.spawn(*RUN, "--", "echo", "hi")
        self.assertEqual(process.wait(PATIENCE), 0)
        self.assertEqual(process.stdout.read(), b"hi\n")

    def test_a_reader_that_goes_away_ends_the_run_as_sigpipe_would(self):
        process = self.spawn(*RUN, "--", "yes")
        self.assertEqual(process.stdout.readline(), b"y\n")
        process.stdout.close()
        self.assertEqual(process.wait(PATIENCE), 128 + signal.SIGPIPE)
        self.assertEqual((process.stderr.read(), self.tinyvm("ls", "-q").stdout), (b"", b""))

    def test_arguments_and_variables_arrive_exactly_and_not_on_the_kernels_command_line(self):
        words = [b"", b"--", b"--help", b"'quo\"tes'", b"two\nlines", b"\xff\xfe", b"$HOME *", b"long" * 25000]
        variables = [b"--env=V%d=%s" % pair for pair in enumerate(words)]
        script = 'printf "%s\\0" "$@" ' + " ".join(f'"${{V{i}-unset}}"' for i in range(len(words)))
        result = self.tinyvm(*RUN, *variables, "--", "sh", "-c", f"{script}; cat /proc/cmdline", "sh", *words)
        *arrived, cmdline = result.stdout.split(b"\0")
        self.assertTrue(arrived == words * 2, [word[:20] for word in arrived])
        self.assertNotRegex(cmdline, rb"quo|lines|long|printf|V0")


class SharedSandbox(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox()

    def test_piped_input_comes_back_whole_and_then_ends(self):
        for size in 0, 1, scaled(10**6, 10**8):
            data = random.randbytes(size)
            self.assertTrue(self.tinyvm("exec", self.name, "--", "cat", input=data).stdout == data, size)

    def test_the_end_of_piped_input_reaches_a_command_on_a_terminal(self):
        for data in b"", b"line\n", b"unfinished":
            self.sh(self.name, f"test $(wc -c) = {len(data)}", "--tty", input=data)

    def test_stdout_and_stderr_stay_apart_however_they_alternate(self):
        count = scaled(1500, 50000)
        result = self.sh(self.name, f"for i in $(seq {count}); do echo $i; echo -$i >&2; done")
        self.assertEqual(result.stdout, b"".join(b"%d\n" % i for i in range(1, count + 1)))
        self.assertEqual(result.stderr, b"".join(b"-%d\n" % i for i in range(1, count + 1)))

    def test_endless_input_that_is_not_read_is_not_taken(self):
        process = self.spawn("exec", self.name, "--", "sh", "-c", "trap 'exit 0' USR1; echo ready; sleep 9999 & wait")
        self.assertEqual(process.stdout.readline(), b"ready\n")
        os.set_blocking(process.stdin.fileno(), False)
        taken = 0
        while select.select([], [process.stdin], [], 1)[1]:
            taken += os.write(process.stdin.fileno(), bytes(65536))
            self.assertLess(taken, 4 << 20)
        process.send_signal(signal.SIGUSR1)
        self.assertEqual(process.wait(PATIENCE), 0)

    def test_endless_input_does_not_outlast_the_command(self):
        with open("/dev/zero") as zeros:
            process = self.spawn("exec", self.name, "--", "echo", "hi", stdin=zeros)
        self.assertEqual((process.communicate(timeout=PATIENCE), process.returncode), ((b"hi\n", b""), 0))

    def test_closed_standard_streams_do_no_harm(self):
        self.sh(self.name, "cat; echo out; echo err >&2; exit 3", status=3,
                launcher=("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"))

    def test_output_that_cannot_be_written_is_a_failure(self):
        self.assert_refused(["exec", self.name, "--", "echo", "hi"], "No space left",
                            launcher=("sh", "-c", 'exec "$@" >/dev/full', "sh"))
