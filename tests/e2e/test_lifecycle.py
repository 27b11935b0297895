"""Named sandboxes: starting, stopping, listing and deleting them, and what their disks survive."""

import json
import os
import signal
import subprocess
from pathlib import Path

from harness import COLD, IMAGE, PATIENCE, QUICK, QuickCase, is_alive, wait_until


def copy_image(path):
    subprocess.run(["cp", "--sparse=always", IMAGE, path], check=True)
    return path


class Lifecycle(QuickCase):
    def setUp(self):
        self.addCleanup(self.remove_sandboxes)

    def folder(self, name):
        return Path(self.home, "sandboxes", name)

    def test_a_sandbox_goes_from_run_through_stop_and_start_to_rm(self):
        self.assertEqual(self.start_sandbox("--name", "box", "-e", "KEPT=yes", "-w", "/opt"), "box")
        self.assertRegex(self.tinyvm("ls").stdout, rb"\ANAME +STATE .*\nbox +running +\w+ +1 +128M +0 +/.*guest.img +\S+ *\S*\n\Z")
        self.assertRegex(self.tinyvm("inspect", "box").stdout, rb"(?m)^state +running$")
        self.assertEqual(self.folder("box").stat().st_mode & 0o777, 0o700)
        pids = self.inspect("box")["pids"].values()
        self.sh("box", "echo unsynced >file")
        waiter = self.spawn("wait", "box")

        self.tinyvm("stop", "box")
        self.assertEqual(waiter.wait(PATIENCE), 0)
        wait_until(lambda: not any(map(is_alive, pids)), "its processes to end")
        (listed,) = json.loads(self.tinyvm("ls", "--json").stdout)
        self.assertEqual((listed["name"], listed["state"], listed["reason"]), ("box", "stopped", "stopped"))
        self.tinyvm("stop", "box")
        self.tinyvm("kill", "box")

        self.tinyvm("start", "--kernel", "default", "--cpus", "2", "--mem", "256M", "box")
        seen = self.sh("box", "cat file; echo $KEPT $PWD; nproc; awk '/MemTotal/ { print ($2 > 200000) }' /proc/meminfo")
        self.assertEqual(seen.stdout, b"unsynced\nyes /opt\n2\n1\n")
        self.tinyvm("kill", "box")
        facts = self.inspect("box")
        self.assertEqual((facts["reason"], facts["settings"]["cpus"], facts["settings"]["mem"]), ("killed", 2, "256M"))

        self.tinyvm("rm", "box")
        self.assertEqual(self.stored_paths(), [])

    def test_wait_gives_the_status_of_the_command_that_run_started(self):
        self.tinyvm("run", "-d", "--name", "job", *QUICK, IMAGE, "--", "sh", "-c",
                    "until [ -e /go ]; do sleep 0.2; done; exit 9")
        waiter = self.spawn("wait", "job")
        self.sh("job", "touch /go")
        self.assertEqual(waiter.wait(PATIENCE), 9)
        self.assertEqual(self.inspect("job")["state"], "running")
        self.tinyvm("stop", "job")
        self.tinyvm("wait", "job", status=9)

    def test_a_name_with_rm_leaves_nothing_behind(self):
        self.start_sandbox("--name", "brief", "--rm")
        self.tinyvm("stop", "brief")
        self.assertFalse(self.folder("brief").exists())

    def test_stop_sends_term_and_then_kills_what_ignores_it(self):
        name = self.start_sandbox()
        polite = self.spawn("exec", name, "--", "sh", "-c", "trap 'echo bye; exit 3' TERM; echo up; sleep 9999 & wait")
        deaf = self.spawn("exec", name, "--", "sh", "-c", "trap '' TERM; echo up; sleep 9999")
        for client in polite, deaf:
            self.assertEqual(client.stdout.readline(), b"up\n")
        stopper = self.spawn("stop", "--grace", "1h", name)
        self.assertEqual((polite.stdout.read(), polite.wait(PATIENCE)), (b"bye\n", 3))
        self.assertEqual(self.inspect(name)["state"], "stopping")
        self.assert_refused(("exec", name, "--", "true"), "stopping")
        self.tinyvm("kill", name)
        self.assertEqual(deaf.wait(PATIENCE), 125)
        stopper.wait(PATIENCE)

        name = self.start_sandbox()
        deaf = self.spawn("exec", name, "--", "sh", "-c", "trap '' TERM; echo up; sleep 9999")
        deaf.stdout.readline()
        self.tinyvm("stop", "--grace", "100ms", name)
        self.assertNotEqual(deaf.wait(PATIENCE), 0)

    def test_a_sandbox_without_detach_stops_with_its_last_session(self):
        first = self.spawn("run", "--name", "shared", *QUICK, IMAGE, "--", "sh", "-c", "echo up; cat")
        first.stdout.readline()
        second = self.spawn("exec", "shared", "--", "sh", "-c", "echo up; cat")
        second.stdout.readline()
        wait_until(lambda: self.inspect("shared")["sessions"] == 2, "both sessions to be known")
        self.assertIn(b"other commands running", first.communicate(timeout=PATIENCE)[1])
        self.assertEqual(second.communicate(b"last", PATIENCE), (b"last", b""))
        wait_until(lambda: self.inspect("shared")["state"] == "stopped", "it to stop")

    def test_what_was_synced_survives_kill_9_of_the_monitor_and_of_the_keeper(self):
        self.start_sandbox("--name", "crash")
        for victim in "monitor", "keeper":
            self.sh("crash", f"head -c 1000000 /dev/urandom >/{victim}; md5sum /{victim} >>/sums; sync")
            writer = self.spawn("exec", "crash", "--", "sh", "-c", "echo up; while :; do cp /bin/busybox /churn; sync; done")
            writer.stdout.readline()
            pids = self.inspect("crash")["pids"]
            os.kill(pids[victim], signal.SIGKILL)
            self.assertRegex(writer.communicate(timeout=PATIENCE)[1], rf"\Atinyvm: .*{victim} was killed.*\n\Z".encode())
            self.assertEqual(writer.returncode, 125)
            wait_until(lambda: not any(map(is_alive, pids.values())), "its other processes to end")
            facts = self.inspect("crash")
            self.assertEqual((facts["state"], facts["reason"]), ("stopped", "failed"))
            # As after a restart of the host, a keeper that was killed leaves its socket.
            self.assertEqual((self.folder("crash") / "control.sock").exists(), victim == "keeper")
            self.assert_refused(("exec", "crash", "--", "true"), "not running", "tinyvm start crash")
            self.tinyvm("start", "crash")
            self.sh("crash", "md5sum -c /sums")
        self.assertIn(b"/keeper: OK", self.tinyvm("logs", "crash").stdout)

    def test_files_written_just_before_an_exit_or_term_are_on_clean_disks(self):
        disk = f"{self.scratch}/extra.img"
        subprocess.run(["mke2fs", "-q", "-t", "ext4", disk, "16M"], check=True, capture_output=True)

        def assert_clean(text):
            subprocess.run(["e2fsck", "-fn", disk], check=True, capture_output=True)
            self.assertNotIn(b"needs_recovery", subprocess.run(["dumpe2fs", "-h", disk], capture_output=True).stdout)
            self.assertEqual(subprocess.run(["debugfs", "-R", "cat /file", disk], capture_output=True).stdout, text)

        for name in "exit", "term":
            client = self.spawn("run", "--name", name, "--disk", disk, *QUICK, IMAGE, "--", "sh", "-ec",
                                f"mount /dev/vdb /mnt; echo {name} >/file; cp /file /mnt; exec cat /file -")
            self.assertEqual(client.stdout.readline(), f"{name}\n".encode())
            client.terminate() if name == "term" else client.stdin.close()
            self.assertEqual(client.wait(PATIENCE), 143 if name == "term" else 0)
            assert_clean(f"{name}\n".encode())
            self.tinyvm("start", name)
            self.assertEqual(self.sh(name, "cat /file").stdout, f"{name}\n".encode())
            self.assertNotIn(b"recovery", self.sh(name, "dmesg").stdout)
            self.tinyvm("rm", "--force", name)

    def test_rebuilding_and_deleting_the_base_image_does_no_harm(self):
        image = copy_image(f"{self.scratch}/base.img")
        self.start_sandbox("--name", "based", image=image)
        self.sh("based", "echo mine >/file")
        Path(image).write_bytes(b"rebuilt in place")
        check = "cat /file; dd if=/bin/busybox iflag=direct bs=1M count=1 | md5sum"
        before = self.sh("based", check).stdout
        self.tinyvm("stop", "based")
        os.unlink(image)
        self.assertNotIn(b"bases", self.tinyvm("prune").stdout)
        self.tinyvm("start", "based")
        self.assertEqual(self.sh("based", check).stdout, before)

    def test_two_users_of_one_image_get_private_disks_and_a_writable_disk_has_one_user(self):
        image, link = copy_image(f"{self.scratch}/one.img"), f"{self.scratch}/link.img"
        os.symlink(image, link)
        written_ns = os.stat(image).st_mtime_ns
        for name in "shared", "written":
            Path(self.scratch, name).write_bytes(name.encode().ljust(4096))
            os.symlink(name, f"{self.scratch}/{name}.link")
        self.start_sandbox("--name", "a", "--disk", "shared:ro", "--disk", "written", image=image)
        self.start_sandbox("--name", "b", "--disk", "shared.link:ro", image=link)
        for name in "ab":
            self.sh(name, f"echo {name} >>/file; sync")
        for name in "ab":
            self.assertEqual(self.sh(name, "cat /file; head -c 6 /dev/vdb").stdout, f"{name}\nshared".encode())
        self.assertTrue((self.folder("a") / "base.img").samefile(self.folder("b") / "base.img"))
        self.assertEqual(os.stat(image).st_mtime_ns, written_ns)
        for disk in "written.link", "written:ro", "shared":
            self.assert_refused(("run", "--disk", disk, IMAGE, "--", "true"), "in use")

    def test_prune_deletes_what_a_crash_left_and_nothing_else(self):
        self.tinyvm("prune")
        self.start_sandbox("--name", "kept", *COLD)
        crashed = self.start_sandbox(*COLD)
        pids = self.inspect(crashed)["pids"]
        os.kill(pids["keeper"], signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, pids.values())), "its processes to end")
        Path(self.home, "bases", "unused").touch()
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"kept\n")
        self.assertEqual(self.tinyvm("prune").stdout, f"removed sandboxes/{crashed}\nremoved bases/unused\n".encode())
        self.sh("kept", "true")

    def test_every_process_starts_in_the_given_cgroup(self):
        self.assert_refused(("run", "--cgroup", self.scratch, IMAGE, "--", "true"), "cannot join cgroup")
        own = Path("/proc/self/cgroup").read_text().partition("0::")[2].strip()
        delegated = os.access(f"/sys/fs/cgroup{own}/cgroup.procs", os.W_OK)
        group = Path(f"/sys/fs/cgroup{own}" if delegated else self.scratch, f"sandbox.{os.getpid()}")
        group.mkdir()
        members = group / "cgroup.procs"
        # Where no cgroup is delegated to us, a plain file shows that the keeper asks to join.
        if not delegated:
            members.touch()
        name = self.start_sandbox("--cgroup", str(group))
        expected = set(self.inspect(name)["pids"].values()) if delegated else {0}
        self.assertLessEqual(expected, set(map(int, members.read_text().split())))
        self.tinyvm("kill", name)
        if delegated:
            wait_until(lambda: not members.read_text(), "the cgroup to empty")
            group.rmdir()


class BadInput(QuickCase):
    """Each test ends by checking that a bystander is unharmed."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.run_guest("echo stored >/file", "--name", "idle")
        cls.start_sandbox("--name", "busy")
        cls.sh("busy", "echo safe >/file")

    def tearDown(self):
        self.assertEqual(self.sh("busy", "cat /file").stdout, b"safe\n")
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"busy\nidle\n")

    def test_an_unknown_name_is_refused_by_every_command(self):
        for verb in "exec attach logs inspect wait pause resume stop kill start rm".split():
            self.assert_refused((verb, "nobody"), "no sandbox named 'nobody'", "tinyvm ls")
        self.assert_refused(("cp", "nobody:/file", "."), "no sandbox named 'nobody'")

    def test_an_ill_formed_name_is_refused(self):
        for name in "..", "../sandboxes/idle", "idle/", ".hidden", "a b", "a\nb", "\033[2J", "x" * 300:
            self.assert_refused(("run", "--name", name, IMAGE, "--", "true"), "letters, digits")
            self.assert_refused(("rm", "--force", name), "letters, digits")
        self.assert_refused(("rm", ""), "cannot name a sandbox")

    def test_a_taken_name_is_refused_whether_or_not_it_runs(self):
        self.assert_refused(("run", "--name", "busy", IMAGE, "--", "true"), "taken", "tinyvm exec busy")
        self.assert_refused(("run", "--name", "idle", "--rm", IMAGE, "--", "true"), "taken", "tinyvm start idle")

    def test_a_command_for_the_wrong_state_names_the_way_out(self):
        self.assert_refused(("start", "busy"), "already running")
        self.assert_refused(("rm", "busy"), "running", "--force")
        for verb in "exec", "attach", "pause", "resume":
            self.assert_refused((verb, "idle"), "not running", "tinyvm start idle")

    def test_every_name_is_checked_before_any_is_acted_on(self):
        self.assert_refused(("kill", "busy", "1"), "nothing was done", "tinyvm signal busy 1")
        for command in "pause", "stop", "hibernate", "rm --force":
            self.assert_refused((*command.split(), "busy", "nobody"), "nothing was done", "nobody")
        self.assertEqual(self.inspect("busy")["state"], "running")
        self.tinyvm("snapshot", "create", "busy", "spared")
        self.assert_refused(("snapshot", "rm", "spared", "nothing"), "nothing was done")
        self.tinyvm("snapshot", "rm", "spared")

    def test_one_failure_does_not_keep_the_others_from_being_tried(self):
        self.assert_refused(("pause", "idle", "busy"), "not running")
        self.assertEqual(self.inspect("busy")["state"], "paused")
        self.tinyvm("resume", "busy")

    def test_of_racing_starts_one_wins(self):
        racers = [self.spawn("start", "idle") for _ in range(4)]
        results = sorted((racer.communicate(timeout=PATIENCE)[1], racer.returncode) for racer in racers)
        self.assertEqual(results, [(b"", 0)] + 3 * [(b"tinyvm: sandbox 'idle' is already running\n", 125)])
        self.assertEqual(self.sh("idle", "cat /file").stdout, b"stored\n")
        self.tinyvm("stop", "idle")

    def test_a_start_that_fails_keeps_the_old_settings(self):
        before = self.inspect("idle")["settings"]
        self.assert_refused(("start", "--mem", "256M", "--kernel", "/etc/passwd", "idle"), "/etc/passwd")
        self.assertEqual(self.inspect("idle")["settings"], before)

    def test_a_sandbox_with_damaged_settings_is_named_listed_and_can_be_removed(self):
        folder = Path(self.home, "sandboxes", "broken")
        folder.mkdir()
        (folder / "settings").write_bytes(Path(self.home, "sandboxes", "idle", "settings").read_bytes()[:-3])
        self.assert_refused(("start", "broken"), "damaged", "tinyvm rm broken")
        self.assertRegex(self.tinyvm("ls").stdout, rb"(?m)^broken +unknown ")
        self.tinyvm("rm", "broken")
