"""What the command does when a guest's agent lies. A fake sandbox plays it, so nothing boots."""

import os
import shutil
import socket
import struct
import tempfile
import threading
from pathlib import Path

import protocol_client as wire
from harness import Case
from protocol_client import DIRECTORY, HARD_LINK, SYMLINK, entry, file, frame

STARTED = frame(wire.STARTED, struct.pack("<IIQ", 1, 0, 0) + b"\0")
ROOT = entry(DIRECTORY, "")
LEAVE = frame(wire.LEAVE)
END = frame(wire.END, bytes(4))


def describe(root):
    """All that a write, a link, a chmod or a touch would change beneath root."""
    return {path: (info.st_mode, info.st_nlink, info.st_size, info.st_mtime_ns, path.is_file() and path.read_bytes())
            for path in [root, *root.rglob("*")] for info in [path.lstat()]}


class FakeSandbox(Case):
    """The sandbox "fake" answers each CONNECT with `self.reply`, and closes on any other request."""

    def setUp(self):
        folder = Path(self.home, "sandboxes", "fake")
        folder.mkdir(parents=True)
        self.addCleanup(shutil.rmtree, folder)
        (folder / "settings").touch()
        listener = wire.unix_socket(f"{folder}/control.sock", socket.socket.bind)
        listener.listen()
        server = threading.Thread(target=self.serve, args=(listener,))
        server.start()
        self.addCleanup(server.join)
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)

    def serve(self, listener):
        with listener:
            while True:
                try:
                    client = listener.accept()[0]
                except OSError:
                    return
                threading.Thread(target=self.answer, args=(client,)).start()

    def answer(self, client):
        with client:
            try:
                if client.recv(7) == b"CONNECT":
                    client.sendall(self.reply)
                    client.shutdown(socket.SHUT_WR)
                    while client.recv(65536):
                        pass
            except ConnectionError:
                pass


class Exec(FakeSandbox):
    def test_a_garbled_or_oversized_frame_is_named(self):
        for frames, reason in ((b"not a frame at all", "garbled frame"),
                               (STARTED + frame(wire.STDOUT, b"x", version=2), "version 2"),
                               (STARTED + struct.pack("<IHH", 0xffffffff, wire.STDOUT, 1), "oversized frame"),
                               (STARTED + frame(wire.STDOUT, bytes(wire.MAX_PAYLOAD + 1)), "oversized frame"),
                               (frame(wire.STARTED, b"\1"), "cut short"),
                               (STARTED + frame(wire.EXIT, bytes(5)), "cut short"),
                               (frame(wire.ERROR, b"\0\0\0\0no end"), "cut short")):
            self.reply = b"OK 1\n" + frames
            self.assert_refused(("exec", "fake", "--", "true"), "broke the protocol", reason)

    def test_a_garbled_answer_to_connect_is_named(self):
        for self.reply in b"WHAT\n", b"x" * 5000:
            self.assert_refused(("exec", "fake", "--", "true"), "garbled answer")

    def test_a_connection_that_closes_before_the_status_is_not_a_success(self):
        for frames in b"", STARTED, STARTED + frame(wire.EXIT, bytes(12))[:-1]:
            self.reply = b"OK 1\n" + frames
            self.assert_refused(("exec", "fake", "--", "true"), "fake")

    def test_an_error_cannot_claim_success_or_drive_the_terminal(self):
        self.reply = b"OK 1\n" + frame(wire.ERROR, bytes(4) + b"\033[2Jtwo\nlines\0")
        self.assertRegex(self.tinyvm("exec", "fake", "--", "true", status=125).stderr, rb"\Atinyvm: [ -~]+\n\Z")

    def test_types_and_fields_of_a_later_agent_are_skipped(self):
        self.reply = b"OK 1\n" + STARTED + frame(999, b"new") + frame(wire.EXIT, struct.pack("<4I", 7, 0, 0, 1))
        self.tinyvm("exec", "fake", "--", "true", status=7)


class Copy(FakeSandbox):
    def setUp(self):
        super().setUp()
        self.place = Path(tempfile.mkdtemp(dir=self.scratch))
        self.outside, self.destination = self.place / "outside", self.place / "destination"
        self.outside.mkdir()
        (self.outside / "canary").write_text("untouched")

    def copy(self, frames, status=125, source="/data", destination=None):
        self.reply = b"OK 1\n" + frames
        before = describe(self.outside)
        result = self.tinyvm("cp", f"fake:{source}", destination or self.destination, status=status)
        self.assertEqual(describe(self.outside), before)
        self.assertLessEqual(set(os.listdir(self.place)), {"outside", "destination"})
        self.assertEqual(list(self.place.rglob(".tinyvm-*")), [])
        self.assertRegex(result.stderr, rb"\Atinyvm: [ -~]+\n\Z" if status else rb"\A\Z")
        return result.stderr

    def test_a_name_cannot_leave_the_destination(self):
        for name in "..", ".", "", "../outside/canary", f"{self.outside}/canary", "a/b", "x" * 256:
            for hostile in file(name, b"x"), entry(DIRECTORY, name) + file("escaped", b"x") + LEAVE:
                self.assertIn(b"leave the destination", self.copy(ROOT + hostile + LEAVE + END))

    def test_the_guest_does_not_choose_the_name_of_the_root(self):
        self.destination.mkdir()
        self.copy(file("../outside/canary", b"x") + END, status=0)
        self.assertEqual(os.listdir(self.destination), ["data"])

    def test_leaving_the_root_ends_the_copy(self):
        self.copy(ROOT + LEAVE + LEAVE + file("escaped", b"x") + END)
        self.copy(ROOT + LEAVE + file("escaped", b"x") + END)

    def test_a_link_is_not_followed_in_the_same_copy_or_a_later_one(self):
        links = entry(SYMLINK, "dir", target=self.outside) + entry(SYMLINK, "file", target=self.outside / "canary")
        through = entry(DIRECTORY, "dir", mode=0o777) + file("canary", b"x") + LEAVE
        self.copy(ROOT + links + through + LEAVE + END)
        self.copy(ROOT + through + LEAVE + END, source="/data/.")
        self.copy(ROOT + file("canary", b"x") + LEAVE + END, source="/dir")
        self.copy(ROOT + file("file", b"x") + LEAVE + END, source="/data/.", status=0)
        self.assertFalse((self.destination / "file").is_symlink())

    def test_the_root_cannot_be_a_link(self):
        for kind in SYMLINK, HARD_LINK:
            self.assertIn(b"a link in place of", self.copy(entry(kind, "", target=self.outside) + END))

    def test_a_hard_link_cannot_reach_outside(self):
        for target in "/../outside/canary", f"{self.outside}/canary", "../outside/canary", "/dir/canary", "", "/":
            self.copy(ROOT + entry(SYMLINK, "dir", target=self.outside) + entry(HARD_LINK, "hard", target=target) +
                      LEAVE + END)

    def test_a_file_that_is_also_linked_outside_is_replaced_rather_than_written(self):
        self.destination.mkdir()
        os.link(self.outside / "canary", self.destination / "data")
        self.reply = b"OK 1\n" + file("", b"new") + END
        self.tinyvm("cp", "fake:/data", self.destination)
        self.assertEqual((self.outside / "canary").read_text(), "untouched")

    def test_an_archive_cannot_lead_whoever_unpacks_it_outside(self):
        link = entry(SYMLINK, "dir", target=self.outside)
        for frames in (file("../x", b"x"), link + entry(DIRECTORY, "dir") + file("canary", b"x") + LEAVE,
                       link + file("dir", b"x"), link + entry(HARD_LINK, "hard", target="/dir/canary"),
                       entry(HARD_LINK, "hard", target="/../outside/canary"), entry(DIRECTORY, "d") * 300):
            self.reply = b"OK 1\n" + ROOT + frames + LEAVE + END
            self.assertIn(b"the other side sent", self.tinyvm("cp", "fake:/data", "-", status=125).stderr)

    def test_set_id_bits_are_dropped(self):
        self.copy(file("", b"x", mode=0o6755) + END, status=0)
        self.assertEqual(self.destination.stat().st_mode & 0o7777, 0o755)

    def test_an_endless_depth_is_refused(self):
        self.assertIn(b"too deep", self.copy(ROOT + entry(DIRECTORY, "d") * 300))

    def test_a_broken_transfer_leaves_the_old_file_whole(self):
        self.destination.write_text("old")
        start = entry(wire.FILE, "") + frame(wire.DATA, b"new")
        for rest in b"", END, b"garbage!", struct.pack("<IHH", 1 << 31, wire.DATA, 1):
            self.copy(start + rest)
            self.assertEqual(self.destination.read_text(), "old")

    def test_a_copy_in_succeeds_only_if_the_agent_confirms_it(self):
        for frames in b"", STARTED, b"garbage!":
            self.reply = b"OK 1\n" + frames
            self.assert_refused(("cp", f"{self.outside}/canary", "fake:/"))
