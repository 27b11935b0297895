"""tinyvm cp, into and out of a real guest."""

import os
import resource
import subprocess
import tempfile
from pathlib import Path

from harness import IMAGE, SMALL, Case, QuickCase, scaled
from oci import entry, tar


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

    def test_a_device_a_pipe_or_a_link_that_is_named_is_written_through(self):
        self.tinyvm("cp", "/dev/stdin", "box:through", input=b"bytes")
        self.assertEqual(self.tinyvm("cp", "box:through", "/dev/stdout").stdout, b"bytes")
        self.tinyvm("cp", "box:through", "/dev/null")
        (self.here / "link").symlink_to("target")
        self.assert_refused(("cp", "box:through", self.here / "link"), "leads nowhere")
        (self.here / "target").write_text("a longer text")
        self.tinyvm("cp", "box:through", self.here / "link")
        self.assertEqual(((self.here / "link").is_symlink(), (self.here / "target").read_text()), (True, "bytes"))
        os.mkfifo(self.here / "through")
        self.assert_refused(("cp", "box:through", self.here), "is not replaced")
        copy = self.spawn("cp", "box:through", self.here / "through")
        self.assertEqual(((self.here / "through").read_text(), copy.wait()), ("bytes", 0))

    def test_a_file_can_be_written_where_it_cannot_be_replaced(self):
        (self.here / "locked").mkdir()
        (self.here / "locked/file").touch()
        (self.here / "locked").chmod(0o555)
        self.tinyvm("cp", "box:/etc/hostname", self.here / "locked/file")
        self.assertEqual((self.here / "locked/file").read_text(), "box\n")
        for number, destination in enumerate(["/etc/hosts", "/etc"]):
            (self.here / "hosts").write_text(f"127.0.0.1 name{number}\n")
            self.tinyvm("cp", self.here / "hosts", f"box:{destination}")
            self.assertEqual(self.sh("box", "cat /etc/hosts; ls -A /etc | grep tinyvm-; true").stdout,
                             b"127.0.0.1 name%d\n" % number)

    def test_a_dash_is_a_tar_stream_as_under_docker(self):
        tree = self.here / "tree"
        (tree / "deep/er").mkdir(parents=True)
        (tree / "deep/er" / ("\udcff\n" + "x" * 200)).write_bytes(os.urandom(200000))
        (tree / "t\xe9l\xe9").touch(0o751)
        os.link(tree / "t\xe9l\xe9", tree / "deep/hard")
        (tree / "soft").symlink_to("deep")
        for path in [tree, *tree.rglob("*")]:
            os.utime(path, (0, 1234567890), follow_symlinks=False)
        for number, options in enumerate([["--format=gnu"], ["--format=pax", "--gzip"]]):
            archive = subprocess.check_output(["tar", "-c", *options, "tree"], cwd=self.here)
            self.tinyvm("cp", "-", f"box:/opt/from{number}", input=archive)
            (back := self.here / str(number)).mkdir()
            subprocess.run(["tar", "-xp"], input=self.tinyvm("cp", f"box:/opt/from{number}/tree", "-").stdout, cwd=back, check=True)
            self.assertEqual(describe(back / "tree"), describe(tree))

    def test_an_archive_in_any_order_leaves_the_directories_on_its_way_as_they_were(self):
        self.tinyvm("cp", "-", "box:/", input=tar(entry("tmp/a/1"), entry("./opt/2"), entry("/tmp/a/3")))
        self.assertEqual(self.sh("box", "stat -c '%a %U' /tmp /tmp/a; ls /tmp/a /opt/2").stdout.split(),
                         b"1777 root 755 user /opt/2 /tmp/a: 1 3".split())
        self.assert_refused(("cp", "-", "box:/tmp"), "would leave", input=tar(entry("a/../../up")))
        self.assert_refused(("cp", "-", "box:/tmp"), "not a whole tar archive", "/dev/stdin", input=b"text\n" * 200)
        self.assert_refused(("cp", "-", "box:/tmp"), "not a whole tar", input=tar(entry("cut", bytes(9000)))[:3000])
        self.sh("box", "test ! -e /tmp/cut")
        self.assert_refused(("cp", "box:/missing", "-"), "in sandbox 'box'", "No such file")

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


class Stopped(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        (shared := Path(cls.scratch, "shared")).mkdir()
        cls.tinyvm("run", *SMALL, "--name", "box", "-v", f"{shared}:/shared", "--secret", "KEY@api.test", IMAGE, "--",
                   "sh", "-c", "echo result >/result; ln -s ../user /shared/planted; exit 3",
                   env={**cls.env, "KEY": "made-up-key"}, status=3)

    def test_files_go_in_and_out_and_nothing_else_changes_or_is_needed(self):
        def facts():
            return {**self.inspect("box"), "stored_bytes": None}, self.tinyvm("logs", "box").stdout

        before = facts()
        self.tinyvm("cp", "box:/result", "result")
        self.tinyvm("cp", "result", "box:/again")
        self.assertEqual(self.tinyvm("cp", "box:/again", "/dev/stdout").stdout, b"result\n")
        self.assert_refused(("cp", "box:/missing", "."), "No such file")
        self.assertEqual(facts(), before)

    def test_to_others_it_stays_stopped_meanwhile(self):
        os.mkfifo(pipe := f"{self.scratch}/pipe")
        copy = self.spawn("cp", pipe, "box:/shared/piped")
        with open(pipe, "w") as source:
            self.assertEqual([self.inspect("box")[key] for key in ("state", "held_by")], ["stopped", "copy"])
            for command in "exec box", "rm box", "cp box:/result .":
                self.assert_refused(command.split(), "is having files copied")
            source.write("piped")
        self.assertEqual((copy.wait(), Path(self.scratch, "shared/piped").read_text()), (0, "piped"))

    def test_a_link_that_the_guest_made_in_a_share_leads_no_copy_astray(self):
        for args in ("box:/result", "shared/planted/.bashrc"), ("shared/planted", "box:/loot"):
            self.assert_refused(("cp", *args), "shared/planted is a link in a share")
        self.assertEqual(os.listdir(self.env["HOME"]), [])
