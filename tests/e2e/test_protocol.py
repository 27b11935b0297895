"""docs/protocol.md is true, and the keeper and the agent stand up to clients that ignore it."""

import os
import re
import signal
import struct
import subprocess
from pathlib import Path

import protocol_client as wire
from harness import BUILD, PATIENCE, SOURCE, Case, wait_until


class Protocol(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.socket = cls.inspect(cls.start_sandbox("--name", "demo"))["socket"]

    def tearDown(self):
        self.assertEqual(self.agent(wire.exec_frame("true")).communicate(), (b"", b"", (0, 0, 0)))

    def request(self, request):
        connection = wire.Connection(self.socket, request)
        self.addCleanup(connection.close)
        return connection

    def agent(self, frames):
        connection = self.request(b"CONNECT 1\n" + frames)
        self.assertRegex(connection.answer, rb"\AOK \d+\n\Z")
        return connection

    def test_the_socat_example_prints_what_the_page_shows(self):
        lines = re.search(r"```console\n(.*?)```", Path(SOURCE, "docs/protocol.md").read_text(), re.S)[1].splitlines(True)
        script = "".join(line[2:] for line in lines if line.startswith("$ "))
        result = subprocess.run(["sh", "-ec", script], env={**self.env, "PATH": f"{BUILD}/bin:{self.env['PATH']}"},
                                capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual((result.stdout, result.stderr), ("".join(line for line in lines if line[0] != "$"), ""))

    def test_the_public_verbs_answer_in_one_line(self):
        for line, answer in ((b"STATUS", b"OK running"), (b"PAUSE", b"OK paused"), (b"STATUS", b"OK paused"),
                             (b"RESUME", b"OK running"),
                             (b"CONNECT 5000", b"ERR nothing in the guest listens on that port")):
            connection = self.request(line + b"\n")
            self.assertEqual(connection.answer + connection.reader.read(), answer + b"\n")

    def test_a_garbled_line_is_refused_and_a_silent_client_holds_up_no_one(self):
        self.addCleanup(wire.unix_socket(self.socket, wire.socket.socket.connect).close)
        for line in (b"\n", b"HELLO\n", b"CONNECT\n", b"CONNECT -1\n", b"CONNECT 4294967296\n", b"CONNECT 1 2\n",
                     b"PAUSE now\n", b"STATUS\0\n", b"x" * 1000):
            self.assertRegex(self.request(line).answer, b"^ERR expected a line", line)

    def test_a_command_gets_its_settings_and_more_input_than_the_window(self):
        data = os.urandom(3 * wire.STDIN_WINDOW)
        session = self.agent(wire.exec_frame("sh", "-c", "cat; echo $A $USER $PWD >&2; exit 3",
                                             user="user", directory="/opt", env=["A=b"]))
        self.assertEqual(session.communicate(data), (data, b"b user /opt\n", (3, 0, 0)))

    def test_signals_time_outs_and_missing_programs_are_told_apart(self):
        session = self.agent(wire.exec_frame("sleep", "99999"))
        self.assertEqual(next(session.frames())[0], wire.STARTED)
        session.send(wire.SIGNAL, struct.pack("<I", signal.SIGUSR1))
        self.assertEqual(session.communicate()[2], (128 + signal.SIGUSR1, signal.SIGUSR1, 0))
        status, _, flags = self.agent(wire.exec_frame("sleep", "99999", timeout_ms=50)).communicate()[2]
        self.assertEqual((status, flags), (124, 2))
        with self.assertRaisesRegex(OSError, r"127.*no such command"):
            self.agent(wire.exec_frame("missing")).communicate()

    def test_a_terminal_is_resized_and_a_read_only_client_is_ignored(self):
        owner = self.agent(wire.exec_frame("sh", "-c", "read line; echo $line $(stty size)", flags=wire.TTY, window=(5, 6)))
        session, flags = struct.unpack_from("<II", next(owner.frames())[1])
        self.assertEqual(flags, wire.TTY)
        owner.send(wire.RESIZE, struct.pack("<HH", 7, 8))
        watcher = self.agent(wire.attach_frame(session, wire.READ_ONLY, (1, 2)) + wire.frame(wire.STDIN, b"watcher\n") +
                             wire.frame(wire.SIGNAL, struct.pack("<I", signal.SIGKILL)) +
                             wire.frame(wire.RESIZE, struct.pack("<HH", 1, 2)) + wire.frame(wire.DETACH))
        list(watcher.frames())
        owner.send(wire.STDIN, b"owner\n")
        # An attach narrows the terminal by a column for a moment.
        self.assertRegex(owner.communicate()[0], rb"\Aowner\r\nowner 7 [78]\r\n")

    def test_a_detached_stream_goes_on_from_an_offset(self):
        first = self.agent(wire.exec_frame("sh", "-c", "printf 0123; cat"))
        (_, started), output = next(first.frames()), next(first.frames())
        self.assertEqual(output, (wire.STDOUT, b"0123"))
        first.send(wire.DETACH)
        self.assertEqual(list(first.frames()), [])
        second = self.agent(wire.attach_frame(struct.unpack_from("<I", started)[0], offset=2))
        self.assertEqual(second.communicate(b"45"), (b"2345", b"", (0, 0, 0)))

    def test_a_tree_is_put_and_a_file_is_got(self):
        end = wire.frame(wire.END, bytes(4))
        put = self.agent(wire.frame(wire.PUT, wire.strings("/tmp", "tree")) + wire.entry(wire.DIRECTORY, "") +
                         wire.file("a", b"text", mode=0o640, seconds=1000) + wire.entry(wire.SYMLINK, "s", target="h") +
                         wire.entry(wire.HARD_LINK, "h", target="/a") + wire.frame(wire.LEAVE) + end)
        self.assertEqual(list(put.frames()), [(wire.END, bytes(4))])
        got = self.agent(wire.frame(wire.GET, wire.strings("/tmp/tree/s")))
        self.assertEqual(b"".join(wire.frame(*each) for each in got.frames()),
                         wire.file("", b"text", mode=0o640, seconds=1000) + end)

    def test_the_kernel_log_comes_as_data(self):
        *data, (last, _) = self.agent(wire.frame(wire.KERNEL_LOG)).frames()
        self.assertEqual(({kind for kind, _ in data}, last), ({wire.DATA}, wire.END))

    def test_the_agent_answers_a_garbled_or_oversized_frame_with_an_error(self):
        cat = wire.exec_frame("cat")
        for frames, reason in ((b"GET / HTTP/1.1\r\n\r\n", b"garbled"),
                               (wire.frame(wire.EXEC, version=2), b"version 2"),
                               (struct.pack("<IHH", (4 << 20) + 1, wire.EXEC, 1), b"oversized"),
                               (wire.frame(999), b"type 999"),
                               (wire.frame(wire.EXEC, cat[8:-1]), b"garbled"),
                               (wire.frame(wire.EXEC, bytes(18) + b"\xff" * 8), b"garbled"),
                               (wire.frame(wire.ATTACH, b"\1"), b"garbled"),
                               (wire.frame(wire.GET, b"/etc/passwd"), b"garbled"),
                               (wire.frame(wire.PUT, wire.strings("/tmp/x", "x")) + cat, b"not part of a tree"),
                               (cat + struct.pack("<IHH", 0xffffffff, wire.STDIN, 1), b"oversized"),
                               (cat + wire.frame(wire.SIGNAL, b"\1"), b"cut short"),
                               (cat + wire.frame(wire.RESIZE), b"cut short"),
                               (cat + cat, b"does not take")):
            connection = self.agent(frames)
            connection.socket.settimeout(PATIENCE)
            kind, payload = list(connection.frames())[-1]
            self.assertEqual((kind, payload[:4]), (wire.ERROR, struct.pack("<I", 125)), frames)
            self.assertIn(reason, payload)
        wait_until(lambda: self.inspect("demo")["sessions"] == 0, "the abandoned commands to end")

    def test_a_garbled_or_oversized_frame_on_the_link_ends_only_that_sandbox(self):
        for garbage, reason in (b"nonsense", "garbled"), (struct.pack("<IHH", 1 << 30, 82, 1), "oversized"):
            result = self.run_guest("garble_link && sleep 99999", "--kernel", "min", input=garbage, status=125)
            self.assertRegex(result.stderr.decode(), rf"\Atinyvm: the guest's agent broke the protocol: an? {reason}.*\n\Z")
