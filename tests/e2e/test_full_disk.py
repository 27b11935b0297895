"""Each write to a full state directory is reported to whoever asked, and harms nothing that was stored."""

from harness import IMAGE, QUICK, wait_until
from saved_files import stored_bytes
from small_home import SmallHome
from test_lifecycle import copy_image

MIB = 1 << 20
UNSYNCED = "sync; head -c 1000000 /bin/busybox >/unsynced"
LOST = "the host failed some of its writes (No space left"


class FullDisk(SmallHome):
    shape = QUICK

    def setUp(self):
        self.addCleanup(self.remove_sandboxes)
        self.addCleanup(self.make_room)

    def test_it_is_named_and_harms_nothing_that_was_stored(self):
        other = copy_image(f"{self.scratch}/other.img")
        self.start_sandbox("--name", "full")
        self.sh("full", "head -c 500000 /dev/urandom >/file; md5sum /file >/sums; sync")
        self.leave_room(0)
        self.assert_refused(("run", "--name", "new", other, "--", "true"), "No space left")
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"full\n")
        self.sh("full", "dd if=/dev/zero of=/big bs=1M count=2 conv=fsync", status=1)
        self.assertEqual(len(self.sh("full", "seq 20000").stdout.split()), 20000)
        self.make_room()
        self.sh("full", "true")
        self.assertIn(b"entries are missing here", self.tinyvm("logs", "full").stdout)
        self.assert_refused(("stop", "full"), LOST)
        self.tinyvm("start", "full")
        self.sh("full", "md5sum -c /sums && echo more >/new && sync")
        self.assertIn(b"/file: OK", self.tinyvm("logs", "full").stdout)
        self.tinyvm("stop", "full")

    def test_a_stop_whose_last_sync_fails_says_so_and_so_does_a_later_wait(self):
        self.start_sandbox("--name", "box")
        self.sh("box", UNSYNCED)
        self.leave_room(0)
        self.assert_refused(("stop", "box"), LOST)
        self.assert_refused(("wait", "box"), LOST)
        self.assertTrue(self.inspect("box")["unsynced"])

    def test_a_run_whose_files_are_lost_fails_though_its_command_succeeded(self):
        client = self.spawn("run", *QUICK, "--name", "box", IMAGE, "--", "sh", "-c", f"{UNSYNCED}; echo written; cat")
        self.assertEqual(client.stdout.readline(), b"written\n")
        self.leave_room(0)
        self.assertIn(LOST, client.communicate()[1].decode())
        self.assertEqual(client.returncode, 125)

    def test_a_lost_write_is_remembered_across_a_hibernation(self):
        self.start_sandbox("--name", "box")
        self.sh("box", UNSYNCED)
        self.leave_room(0)
        self.sh("box", "sync")
        self.make_room()
        self.tinyvm("hibernate", "box")
        self.assert_refused(("stop", "box"), LOST)

    def test_a_clone_takes_no_room_for_memory_even_from_a_snapshot_that_was_copied_here(self):
        self.tinyvm("snapshot", "create", self.start_sandbox("--name", "parent"), "made")
        self.tinyvm("rm", "--force", "parent")
        self.host.sh(f"cd {self.home}/snapshots; cp -a --sparse=always made copied")
        files = [self.stored / "snapshots" / snapshot / "memory" for snapshot in ("made", "copied")]
        sizes = list(map(stored_bytes, files))
        self.assertLess(sizes[1], sizes[0])
        clones = [self.tinyvm("run", "-d", "--from", snapshot).stdout.strip() for snapshot in ("made", "copied")]
        self.leave_room(0)
        for clone in clones:
            self.sh(clone, "dd if=/dev/zero of=/dev/shm/new bs=1M count=16")
        self.assertEqual(list(map(stored_bytes, files)), sizes)
        self.tinyvm("snapshot", "rm", "made", "copied")

    def test_a_hibernation_or_a_sleep_that_finds_no_room_gives_back_what_it_took(self):
        self.start_sandbox("--name", "box", "--idle-pause", "2s")
        client = self.spawn("exec", "box", "--", "sh", "-c", "sync; echo awake; cat")
        client.stdout.readline()
        before = self.used_bytes()
        self.leave_room(6 * MIB)
        self.assert_refused(("hibernate", "box"), "No space left")
        client.communicate()
        wait_until(lambda: b"keeps its memory" in self.tinyvm("logs", "box").stdout, "the sleep to fail")
        self.assertLess(self.used_bytes(), before + MIB)
        self.tinyvm("stop", "box")

    def test_the_room_of_deleted_files_comes_back_while_it_runs_and_by_a_stop(self):
        self.start_sandbox("--name", "box")
        before, fill = self.used_bytes(), "dd if=/dev/zero of=/scratch bs=1M count=12 conv=fsync"
        self.sh("box", fill)
        self.assertGreater(self.used_bytes(), before + 10 * MIB)
        self.sh("box", "rm /scratch; sync")
        wait_until(lambda: self.used_bytes() < before + 2 * MIB, "the room to come back")
        self.sh("box", f"{fill}; rm /scratch")
        self.tinyvm("stop", "box")
        self.assertLess(self.used_bytes(), before + 2 * MIB)
