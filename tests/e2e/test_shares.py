"""--share: a host directory is live in the guest, within rules that guest root cannot lift."""

import os
import random
import shutil
import subprocess
from pathlib import Path

from harness import IMAGE, PATIENCE, SMALL, Case, scaled, wait_until
from world import NetworkCase

DENIED, ABSENT, READ_ONLY = "Operation not permitted", "No such file or directory", "Read-only file system"
OPEN_FILES = scaled(256, 1024)


def plant(top, *names):
    """Makes files that hold their own names."""
    for name in names:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(name + "\n")


def survey(top):
    """All that a change would show in."""
    return {path: (info.st_mode, info.st_ino, info.st_nlink, path.is_file() and path.read_bytes())
            for path in top.rglob("*") for info in [path.lstat()]}


class InGuest:
    """Runs scripts in the sandbox `name`, in the directory `here`."""

    def guest(self, script, *options, **keywords):
        return self.sh(self.name, f"set -e; cd {self.here}; {script}", *options, **keywords).stdout.decode()

    def assert_all_fail(self, cause, *commands):
        script = "".join(f'said=$({{ {command}; }} 2>&1) && said=worked; echo $said\n' for command in commands)
        lines = self.guest("set -f; " + script).splitlines()
        self.assertEqual([(command, line) for command, line in zip(commands, lines, strict=True)
                          if cause not in line], [])


class Shares(InGuest, NetworkCase):
    """Each test has a directory of its own: `folder` on the host, and `here` in the guest."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.top = Path(cls.scratch)
        plant(cls.top, "canary", "work/anchored", "work/built", "shelf/book", "shelf/sub/page", "inner/inside",
              "odd: name/file", "work/covered/beneath")
        cls.name = cls.start_sandbox(
            "-v", "inner:/work/covered", "-v", "work:/work", "--share", "shelf:/work/made/shelf:ro",
            "-v", "odd: name:/mnt/odd name", "--hide", ".env", "--hide", "*.pem", "--hide", "/anchored",
            "--hide", "deploy/keys", "--protect", "Makefile", "--protect", "ci", "--unprotect", "ci/cache",
            "--unprotect", ".vscode", "--unprotect", "*.pem", launcher=("prlimit", f"--nofile={OPEN_FILES}"))

    def setUp(self):
        super().setUp()
        self.folder, self.here = self.top / "work" / self._testMethodName, f"/work/{self._testMethodName}"
        self.folder.mkdir()

    def test_root_and_a_user_both_make_files_that_the_host_user_owns(self):
        for user, uid in ("root", 0), ("user", 1000):
            owner = self.guest(f"mkdir {user}; cd {user}; echo 'stat -c %u tool' >tool; chmod +x tool; ./tool",
                               "--user", user)
            self.assertEqual(owner, f"{uid}\n")
            for path in self.folder / user, self.folder / user / "tool":
                info = path.stat()
                self.assertEqual((info.st_uid, info.st_gid, info.st_mode & 0o7777), (os.getuid(), os.getgid(), 0o755))

    def test_root_leaves_no_other_owner_set_id_bit_or_device_on_the_host(self):
        self.guest(": >tool; chown 5:5 tool; chmod 6755 tool")
        info = (self.folder / "tool").stat()
        self.assertEqual((info.st_uid, info.st_mode & 0o7777), (os.getuid(), 0o755))
        self.assert_all_fail(DENIED, "mknod device c 1 3")

    def test_links_are_links_on_both_sides(self):
        plant(self.folder, "file")
        (self.folder / "hosts").symlink_to("file")
        self.assertEqual(self.guest("ln -s ../no/where guests; ln file hard; readlink hosts; cat hosts"),
                         "file\nfile\n")
        self.assertEqual(os.readlink(self.folder / "guests"), "../no/where")
        self.assertTrue((self.folder / "hard").samefile(self.folder / "file"))

    def test_a_socket_or_a_fifo_is_the_same_under_each_of_its_names(self):
        self.guest("mkdir sub; share_probe socket first second; rm second; share_probe socket first sub/second")
        self.assertEqual(self.guest("mkfifo a; ln a b; echo through >a & cat b"), "through\n")

    def test_no_new_file_is_in_the_future_after_a_boot_or_a_pause(self):
        self.assertEqual(self.guest("share_probe lag"), "0\n")
        self.assertNotEqual(self.guest("date -s @$(($(date +%s) - 9)) >/dev/null; share_probe lag"), "0\n")
        for verb in "pause", "resume":
            self.tinyvm(verb, self.name)
        self.assertEqual(self.guest("share_probe lag"), "0\n")

    def test_no_link_leads_out_of_a_share(self):
        for name, target in ("absolute", self.top / "canary"), ("relative", "../../canary"), ("up", self.top):
            (self.folder / name).symlink_to(target)
        self.guest(f"ln -s {self.top}/canary own")
        self.assert_all_fail(ABSENT, "cat absolute", "cat relative", "cat up/canary", "cat own", "cat /work/../canary")

    def test_a_read_only_share_stays_so_after_a_remount(self):
        self.here = "/work/made/shelf"
        before = survey(self.top / "shelf")
        changes = "echo >>book", "touch new", "rm book", "mv book new", "mkdir new", "chmod 600 book", "ln -s book new"
        self.assert_all_fail(READ_ONLY, *changes)
        self.assertIn(" rw,", self.guest(f"mount -o remount,bind,rw {self.here}; grep shelf /proc/mounts"))
        self.assert_all_fail(READ_ONLY, *changes)
        self.assertEqual(self.guest("cat book sub/page"), "shelf/book\nshelf/sub/page\n")
        self.assertEqual(survey(self.top / "shelf"), before)

    def test_several_shares_nest_in_whatever_order_they_were_given(self):
        # The pause outlasts the guest's cache of names, and a mount must survive that.
        self.assertEqual(self.guest("ls /work/covered; sleep 2; mv /work/built /work/covered; ls /work/covered; "
                                    "cat '/mnt/odd name/file'"), "inside\nbuilt\ninside\nodd: name/file\n")
        self.assertEqual((self.top / "inner/built").read_text(), "work/built\n")
        self.assertEqual(os.listdir(self.top / "work/covered"), ["beneath"])

    def test_the_next_open_sees_a_file_that_the_host_grew_shrank_replaced_or_removed(self):
        file, new = self.folder / "file", self.folder / "new"
        # One shell with no forks, so that each open comes while the guest's cache is still warm.
        reader = self.spawn("exec", "-w", self.here, self.name, "--", "sh", "-c",
                            'while read _; do line=missing; read line <file; echo "$line"; done')

        def read():
            os.write(reader.stdin.fileno(), b"\n")
            return reader.stdout.readline().decode().strip()

        for turn in range(scaled(2, 200)):
            self.assertEqual(read(), "missing")
            for text in f"made {turn}", "grown" * 1000, "cut", "new":
                file.write_text(text)
                self.assertEqual(read(), text)
            for text in "old", "replaced by a longer one":
                new.write_text(text)
                new.rename(file)
                self.assertEqual(read(), text)
            file.unlink()

    def test_the_guests_edit_fires_its_watcher(self):
        self.assertEqual(self.guest("await_write . | { read _; echo >edited; cat; }"), "edited\n")

    def test_polling_sees_the_hosts_edit(self):
        plant(self.folder, "file")
        poller = self.spawn("exec", "-w", self.here, self.name, "--", "sh", "-c",
                            "stat -c %s file; until test $(stat -c %s file) = 7; do sleep 0.2; done; cat file")
        self.assertEqual(poller.stdout.readline(), b"5\n")
        (self.folder / "file").write_text("edited\n")
        self.assertEqual(poller.communicate(timeout=PATIENCE)[0], b"edited\n")

    def test_a_tree_of_more_files_than_descriptors_is_walked_and_removed(self):
        count = scaled(300, 100000)
        self.assertGreater(count, OPEN_FILES)
        plant(self.folder, *(f"tree/{number // 200}/{number}" for number in range(count)))
        self.assertEqual(self.guest("find tree -type f | wc -l"), f"{count}\n")
        self.assertEqual(self.fetch("api.test"), "hello from api.test\n")
        remover = self.spawn("exec", self.name, "--", "rm", "-r", f"{self.here}/tree")
        self.assertEqual(remover.communicate(), (b"", b""))
        self.assertEqual(os.listdir(self.folder), [])

    def test_hidden_paths_are_not_listed_read_or_made(self):
        plant(self.folder, ".env", "a.pem", "anchored", "deploy/keys/id", "deploy/script", "plain", "sub/file")
        (self.folder / "link").symlink_to(".env")
        before = survey(self.folder)
        self.assertEqual(self.guest("find . -type f | sort"), "./anchored\n./deploy/script\n./plain\n./sub/file\n")
        self.assert_all_fail(ABSENT, "cat .env", "cat a.pem", "cat /work/anchored", "cat deploy/keys/id", "cat link",
                             "mv .env seen", "ln .env seen", "rm .env")
        self.assert_all_fail(DENIED, "echo >.env", "echo >sub/.ENV", "mv plain .env", "ln plain b.pem",
                             "ln -s plain b.pem", "mv deploy seen", "mv sub deploy/keys")
        self.assertEqual(survey(self.folder), before)

    def test_protected_paths_are_read_but_not_changed_by_a_write_a_rename_or_a_link(self):
        plant(self.folder, "Makefile", "ci/job", "plain", "sub/Makefile")
        before = survey(self.folder)
        self.assertEqual(self.guest("cat Makefile ci/job"), "Makefile\nci/job\n")
        self.assert_all_fail(DENIED, "echo >Makefile", "echo >>ci/job", "echo >ci/new", "chmod +x Makefile",
                             "rm Makefile", "mv Makefile old", "mv plain Makefile", "mv ci old", "mv sub old",
                             "ln Makefile alias", "ln -s ../plain ci/link")
        self.assertEqual(survey(self.folder), before)
        self.assert_all_fail(DENIED, "ln -s Makefile link && echo >link")

    def test_unprotect_lifts_a_given_rule_and_a_default_one(self):
        plant(self.folder, "ci/job")
        self.guest("mkdir ci/cache .vscode; echo one >ci/cache/file; mv ci/cache/file .vscode/settings.json")
        self.assertEqual((self.folder / ".vscode/settings.json").read_text(), "one\n")

    def test_what_the_host_would_run_unasked_is_protected_by_default(self):
        plant(self.folder, ".git/config", ".git/hooks/sample", ".git/modules/lib/config", "lib/.git", "prepared/config",
              "prepared/settings.json")
        before = survey(self.folder)
        self.assert_all_fail(DENIED, "echo >.git/hooks/pre-commit", "echo >>.git/config", "echo >.git/commondir",
                             "mv prepared/config .git/config", "mv .git/hooks .git/old", "mv .git old",
                             "echo >.git/modules/lib/config", "echo >lib/.git", "echo >.mcp.json",
                             "mv prepared .claude", "ln -s prepared .claude", "mkdir prepared/.git")
        self.assertEqual(survey(self.folder), before)
        self.guest("echo >.git/index; mkdir .claude; echo >.claude/notes.md")

    def test_copying_goes_on_intact_across_pauses(self):
        data = random.randbytes(scaled(1, 16) << 18)
        (self.folder / "source").write_bytes(data)
        copier = self.spawn("exec", "-w", self.here, self.name, "--", "sh", "-ec",
                            "until test -e stop; do dd if=source of=copy bs=16k iflag=direct 2>/dev/null; "
                            "cmp source copy; echo >>rounds; done")
        rounds = self.folder / "rounds"
        rounds.touch()
        for _ in range(scaled(3, 200)):
            done = rounds.stat().st_size
            wait_until(lambda: rounds.stat().st_size > done or copier.poll() is not None, "another copy")
            self.tinyvm("pause", self.name)
            self.tinyvm("resume", self.name)
        (self.folder / "stop").touch()
        self.assertEqual((copier.communicate(timeout=PATIENCE), copier.returncode), ((b"", b""), 0))
        self.assertTrue((self.folder / "copy").read_bytes() == data)


class Replaced(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.top = Path(cls.scratch)
        plant(cls.top, "dist/old", "built/old", "site/old", "outer/inner/old", "private/canary")
        cls.name = cls.start_sandbox("-v", "dist:/dist", "-v", "built:/built", "-v", "site:/site:ro", "-v", "outer:/outer",
                                     "-v", "outer/inner:/inner", "--hide", ".env")

    def await_log(self, text):
        wait_until(lambda: text in self.tinyvm("logs", self.name).stdout.decode(), text)

    def test_a_directory_that_the_host_makes_anew_is_served_under_the_same_rules(self):
        writer = self.spawn("exec", self.name, "--", "sh", "-c", "exec 3>/outer/log; echo open; cat >&3")
        self.assertEqual(writer.stdout.readline(), b"open\n")
        for turn in range(3):
            shutil.rmtree(self.top / "dist")
            (self.top / "site").rename(self.top / f"site.{turn}")
            plant(self.top, f"dist/{turn}", "dist/.env", f"site/{turn}")
            result = self.sh(self.name, f"cat /dist/{turn} /site/{turn}; touch /dist/made; ls -A /dist; ! touch /site/x")
            self.assertEqual(result.stdout.decode().split(), [f"dist/{turn}", f"site/{turn}", str(turn), "made"])
        self.assertEqual(writer.communicate(b"still open", PATIENCE), (b"", b""))
        self.assertEqual((self.top / "outer/log").read_text(), "still open")

    def test_a_link_in_its_place_is_not_followed_and_the_user_is_told(self):
        self.sh(self.name, "cd /outer; mv inner moved; ln -s ../private inner")
        self.assertEqual(self.sh(self.name, "ls /inner").stdout, b"old\n")
        self.await_log("outer/inner has been replaced, by a link")

    def test_a_removed_file_that_is_open_in_another_share_is_not_lost_to_it(self):
        holder = self.spawn("exec", self.name, "--", "sh", "-c",
                            "exec 3<>/outer/scratch; rm /outer/scratch; echo open; read _; echo kept >&3")
        self.assertEqual(holder.stdout.readline(), b"open\n")
        shutil.rmtree(self.top / "built")
        plant(self.top, "built/new")
        self.sh(self.name, "cat /built/new", status=1)
        self.await_log("once it has closed the removed files")
        self.assertEqual((holder.communicate(b"\n", PATIENCE)[0], holder.returncode), (b"", 0))
        self.sh(self.name, "until cat /built/new; do sleep 0.1; done")


class OwnFiles(InGuest, Case):
    """The share holds the state directory and the files that the sandbox is started from."""

    here = "/work"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        os.mkdir(f"{cls.scratch}/images")
        subprocess.run(["cp", "--sparse=always", IMAGE, f"{cls.scratch}/images/[a]\\*.img"], check=True)
        os.symlink("images/[a]\\*.img", f"{cls.scratch}/root.img")
        cls.make_file("data.img", size=1 << 20)
        cls.name = cls.start_sandbox("-v", ".:/work", "--disk", "data.img:ro", "--unprotect", "*", image="root.img")

    def test_the_state_directory_is_hidden(self):
        self.assertNotIn("home", self.guest("ls").split())
        self.assert_all_fail(ABSENT, "ls home", "ls home/sandboxes", "mv home seen")
        self.assert_all_fail(DENIED, "mkdir home")

    def test_the_image_the_link_to_it_and_a_disk_are_protected_whatever_is_unprotected(self):
        self.assert_all_fail(DENIED, r"echo >>'images/[a]\*.img'", "mv images old", "rm root.img", "mv root.img old",
                             "echo >>data.img", "rm data.img")
        self.guest("echo >images/a.img; echo >.mcp.json")


class Refusals(Case):
    def assert_stops_the_start(self, options, *phrases):
        self.assert_refused(["run", *SMALL, *options, IMAGE, "--", "true"], *phrases)
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"")

    def test_a_share_must_be_a_directory_with_a_place_in_the_guest(self):
        self.make_file("file")
        self.assert_stops_the_start(["-v", "missing:/work"], "missing", ABSENT)
        self.assert_stops_the_start(["-v", "file:/work"], "file", "Not a directory")
        for share in "user", "user:work", "user:/":
            self.assert_stops_the_start(["-v", share], "HOST_DIR:GUEST_DIR")

    def test_a_bad_pattern_is_named(self):
        self.assert_stops_the_start(["-v", "user:/work", "--hide", "../up"], "--hide", "../up")
        self.assert_stops_the_start(["-v", "user:/work", "--protect", "/"], "--protect", "names nothing")

    def test_no_part_of_the_state_directory_can_be_shared(self):
        for folder in "home", "home/sandboxes":
            self.assert_stops_the_start(["-v", f"{folder}:/work"], "tinyvm's own")

    def test_a_share_cannot_be_named_through_a_link_that_the_guest_could_have_made(self):
        os.makedirs(f"{self.scratch}/project")
        os.symlink("../user", f"{self.scratch}/project/data")
        for share in "project:/work", "project:/work:ro":
            self.assert_stops_the_start(["-v", "project/data:/data", "-v", share], "project/data", "link")

    def test_a_place_that_cannot_be_made_in_the_guest_is_named(self):
        self.assert_stops_the_start(["-v", "user:/work:ro", "-v", "user:/work/inner"], "/work/inner")
