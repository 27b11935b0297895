"""tinyvm cp, into and out of a real guest."""

import os
import resource
import tempfile
from pathlib import Path

from harness import QuickCase, scaled


def describe(root):
    """Each entry's mode, time, count of names, and contents or target."""
    return {path.relative_to(root): (info.st_mode, info.st_mtime_ns, not path.is_dir() and info.st_nlink,
                                     os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes())
            for path in [root, *root.rglob("*")] for info in [path.lstat()]}


class Copy(QuickCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_sandbox("--name", "box", "--rm", "-u", "user")

    def setUp(self):
        self.here = Path(tempfile.mkdtemp(dir=self.scratch))

    def test_a_tree_goes_in_and_out_with_its_modes_links_and_times(self):
        tree = self.here / "tree"
        (tree / "deep/er").mkdir(parents=True)
        (tree / "empty dir").mkdir(0o700)
        (tree / "big").write_bytes(os.urandom(scaled(1, 64) << 20))
        for name, mode in ("deep/er/tool", 0o751), ("empty", 0o400), ("-\n\udcff", 0o644), ("x" * 255, 0o666):
            (tree / name).write_bytes(b"" if name == "empty" else b"text")
            (tree / name).chmod(mode)
        for number in range(scaled(20, 2000)):
            (tree / "deep" / str(number)).write_text(str(number))
        os.link(tree / "deep/er/tool", tree / "hard")
        (tree / "soft").symlink_to("deep/er/tool")
        (tree / "dangling").symlink_to("/no/where")
        for path in tree.rglob("*"):
            os.utime(path, ns=(0, 1234567890123456789), follow_symlinks=False)
        (tree / "deep/er").chmod(0o555)
        self.tinyvm("cp", tree, "box:/opt")
        self.assertEqual(self.sh("box", "stat -c '%a %U %h %Y' /opt/tree/hard").stdout, b"751 user 2 1234567890\n")
        self.tinyvm("cp", "box:/opt/tree", self.here / "back")
        self.assertEqual(describe(self.here / "back"), describe(tree))

    def test_the_destination_is_chosen_as_cp_does(self):
        (self.here / "dir").mkdir()
        (self.here / "dir/a").write_text("a")
        (self.here / "link").symlink_to("dir/a")
        self.sh("box", "mkdir into")
        for source, destination in (("dir/a", "into"), ("dir/a", "into/renamed"), ("dir/", "into/"), ("link", "into"),
                                    ("dir", "into/new"), ("dir/.", ""), ("dir/a", "into/renamed")):
            self.tinyvm("cp", f"{self.here}/{source}", f"box:{destination}")
        self.assertEqual(self.sh("box", "find a into -type f | sort").stdout.split(),
                         [b"a", b"into/a", b"into/dir/a", b"into/link", b"into/new/a", b"into/renamed"])
        self.tinyvm("cp", "box:into/new/.", ".", cwd=self.here)
        self.tinyvm("cp", "box:a", "./with:colon", cwd=self.here)
        self.assertCountEqual(os.listdir(self.here), ["a", "dir", "link", "with:colon"])

    def test_a_tree_with_a_read_only_directory_can_be_copied_again(self):
        self.sh("box", "mkdir -p cache/module; echo old >cache/module/file; chmod 555 cache/module")
        self.tinyvm("cp", "box:cache", self.here)
        self.sh("box", "echo new >cache/module/file")
        self.tinyvm("cp", "box:cache", self.here)
        self.assertEqual((self.here / "cache/module/file").read_text(), "new\n")
        self.assertEqual((self.here / "cache/module").stat().st_mode & 0o777, 0o555)

    def test_pipes_and_devices_are_left_out_and_counted(self):
        self.sh("box", "mkdir /odd; cd /odd; mkfifo pipe; mknod zero c 1 5; touch file", "-u", "root")
        self.assertIn(b"left out 2 ", self.tinyvm("cp", "box:/odd", self.here).stderr)
        self.assertEqual(os.listdir(self.here / "odd"), ["file"])

    def test_a_mistake_is_named_with_the_side_that_it_is_on(self):
        self.assert_refused(("cp", "box:/missing", self.here), "in sandbox 'box'", "/missing", "No such file")
        self.assert_refused(("cp", "box:/dev/zero", self.here), "not a file or a directory")
        self.assert_refused(("cp", "missing", "box:/tmp"), "missing", "No such file")
        self.assert_refused(("cp", "/etc/passwd", "box:/no/such/place"), "in sandbox 'box'", "/no/such/place")
        self.assert_refused(("cp", "box:/etc/passwd", f"{self.here}/absent/"), "no such directory")
        self.assert_refused(("cp", "box:/a", "box:/b"), "exactly one")
        self.assert_refused(("cp", "a", "b"), "exactly one")
        self.assertEqual(os.listdir(self.here), [])

    def test_a_side_without_room_says_so_and_keeps_the_old_file(self):
        (self.here / "file").write_bytes(bytes(2 << 20))
        self.sh("box", "mount -t tmpfs -o size=64k tmpfs /mnt; echo old >/mnt/file", "-u", "root")
        self.assert_refused(("cp", self.here / "file", "box:/mnt"), "in sandbox 'box'", "No space left")
        self.assertEqual(self.sh("box", "ls -A /mnt; cat /mnt/file").stdout, b"file\nold\n")
        self.assert_refused(("cp", "box:/bin/busybox", self.here / "file"), "too large",
                            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
        self.assertEqual([path.read_bytes() for path in self.here.iterdir()], [bytes(2 << 20)])

    def test_a_long_copy_shows_progress_on_a_terminal_and_an_interrupt_leaves_no_debris(self):
        self.sh("box", "truncate -s 100G endless")
        terminal = self.on_terminal("cp", "box:endless", self.here)
        terminal.expect(b"\rcopying: 1 files")
        terminal.type(b"\x03")
        self.assertNotEqual(terminal.finish(), 0)
        self.assertEqual(os.listdir(self.here), [])
