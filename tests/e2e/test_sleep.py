"""Hibernation, the idle pause, and memory that the guest gives back."""

import os
import socket
import time

from harness import IMAGE, PATIENCE, SMALL, Case, is_alive, wait_until
from saved_files import change_manifest, file_hash, read, stored_bytes, write

MIB = 2**20


class Hibernation(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.tinyvm("snapshot", "create", cls.start_sandbox("--name", "origin"), "booted")
        cls.tinyvm("rm", "-f", "origin")

    def start(self, name, *command):
        self.tinyvm("run", "-d", "--name", name, "--from", "booted", "--", *command)
        return name

    def test_it_ends_every_process_and_comes_back_as_it_was(self):
        name = self.start("bear", "sh", "-c", "until [ -e /dev/shm/spring ]; do sleep 0.1; done; exit 7")
        self.sh(name, "echo memory >/dev/shm/note; echo unsynced >/note")
        for _ in range(2):
            pids = self.inspect(name)["pids"].values()
            self.tinyvm("hibernate", name, name)
            wait_until(lambda: not any(map(is_alive, pids)), "the processes to end")
            self.assertEqual(self.inspect(name)["state"], "hibernated")
            self.assert_refused(["exec", name, "--", "true"], "is hibernated", "tinyvm resume bear")
            self.assert_refused(["start", "--mem", "256M", name], "stays hibernated", "--mem")
            self.tinyvm("resume", name)
        self.assertEqual(self.sh(name, "cat /dev/shm/note /note; touch /dev/shm/spring").stdout, b"memory\nunsynced\n")
        self.tinyvm("wait", name, status=7)
        self.assertFalse({"manifest", "state", "memory"} & set(os.listdir(f"{self.home}/sandboxes/{name}")))

    def test_attach_goes_on_at_the_very_byte(self):
        name = self.start("counter")
        client = self.spawn("exec", name, "--", "sh", "-c", "seq 300000; exit 3")
        output = client.stdout.read(100000)
        for _ in range(2):
            self.tinyvm("hibernate", name)
            output += client.stdout.read()
            self.assertEqual(client.wait(), 125)
            self.assertIn(b"was hibernated; `tinyvm resume counter`", client.stderr.read())
            self.tinyvm("start", name)
            client = self.spawn("attach", name)
            output += client.stdout.read(100000)
        output += client.stdout.read()
        self.assertEqual((client.wait(), client.stderr.read()), (3, b""))
        self.assertTrue(output == b"".join(b"%d\n" % number for number in range(1, 300001)))

    def test_the_log_loses_no_line(self):
        name = self.start("diarist", "sh", "-c",
                          "i=0; until [ -e /dev/shm/end ] && [ $i -ge 4 ]; do echo $((i += 1)); usleep 2000; done")
        for _ in range(3):
            self.tinyvm("hibernate", name)
            self.tinyvm("resume", name)
        self.sh(name, "touch /dev/shm/end")
        self.tinyvm("wait", name)
        lines = self.tinyvm("logs", "--raw", name).stdout.split()
        self.assertEqual(lines, [b"%d" % (number + 1) for number in range(max(len(lines), 4))])

    def test_a_terminal_session_survives_its_run(self):
        terminal = self.on_terminal("run", "--name", "typist", "--from", "booted", "--", "sh", "-c",
                                    'echo ready; read -r line; echo "got $line"')
        terminal.expect(b"ready")
        self.tinyvm("hibernate", "typist")
        self.assertEqual(terminal.finish(), 125)
        self.tinyvm("resume", "typist")
        terminal = self.on_terminal("attach", "typist")
        terminal.type(b"keys\n")
        terminal.expect(b"got keys")
        self.assertEqual(terminal.finish(), 0)
        self.assertNotIn(b"ready", terminal.output)

    def test_stop_keeps_what_was_unsynced_and_kill_gives_up_damaged_memory(self):
        name = self.start("sleeper")
        self.sh(name, "echo unsynced >/note")
        self.tinyvm("hibernate", name)
        self.tinyvm("stop", name)
        self.assertEqual(self.inspect(name)["state"], "stopped")
        self.tinyvm("start", name)
        self.sh(name, "touch /dev/shm/gone")
        self.tinyvm("hibernate", name)
        os.truncate(f"{self.home}/sandboxes/{name}/memory", MIB)
        self.assert_refused(["resume", name], "'memory' is truncated", "tinyvm kill")
        self.tinyvm("kill", name)
        self.tinyvm("start", name)
        self.assertEqual(self.sh(name, "cat /note; ls /dev/shm").stdout, b"unsynced\n")

    def test_a_resume_that_the_guest_never_answers_keeps_the_hibernation(self):
        name = self.start("comatose")
        self.sh(name, "echo memory >/dev/shm/note; echo unsynced >/note")
        self.tinyvm("hibernate", name)
        # As if it had been saved so, which leaves it to the guest to find its memory empty.
        folder = f"{self.home}/sandboxes/{name}"
        manifest = read(f"{folder}/manifest")
        os.rename(memory := f"{folder}/memory", kept := f"{self.scratch}/memory")
        os.rename(self.make_file("zeros", size=os.path.getsize(kept)), memory)
        change_manifest(folder, hash_memory=file_hash(b""))
        self.assert_refused(["start", "--boot-timeout", "5s", name], "stays hibernated", "guest")
        self.assertEqual(self.inspect(name)["state"], "hibernated")
        os.rename(kept, memory)
        write(f"{folder}/manifest", manifest)
        self.tinyvm("resume", name)
        self.assertEqual(self.sh(name, "cat /dev/shm/note /note").stdout, b"memory\nunsynced\n")

    def test_memory_that_has_lost_a_part_is_refused_and_kept(self):
        name = self.start("forgetful")
        self.sh(name, "echo memory >/dev/shm/note")
        self.tinyvm("hibernate", name)
        with open(f"{self.home}/sandboxes/{name}/memory", "r+b", buffering=0) as memory:
            lost = os.pread(memory.fileno(), 8 * MIB, 18 * MIB)
            self.assertTrue(any(lost))
            os.pwrite(memory.fileno(), bytes(8 * MIB), 18 * MIB)
            self.assert_refused(["start", name], "stays hibernated", "'memory' is damaged")
            os.pwrite(memory.fileno(), lost, 18 * MIB)
        self.tinyvm("start", name)
        self.assertEqual(self.sh(name, "cat /dev/shm/note").stdout, b"memory\n")

    def test_a_guest_that_is_writing_resumes_and_its_disk_is_whole(self):
        name = self.start("scribe", "sh", "-c", "until [ -e /dev/shm/end ]; do echo $((i += 1)) >>/lines; sync; done")
        for _ in range(3):
            self.tinyvm("hibernate", name)
            self.tinyvm("resume", name)
        self.sh(name, "touch /dev/shm/end")
        self.tinyvm("wait", name)
        self.sh(name, "echo 3 >/proc/sys/vm/drop_caches; seq $(wc -l </lines) | cmp - /lines")

    def test_a_stop_during_a_resume_waits_for_it_and_keeps_what_was_unsynced(self):
        name = self.start("hasty")
        self.sh(name, "echo unsynced >/note")
        self.tinyvm("hibernate", name)
        resume = self.spawn("resume", name)
        while not os.path.exists(f"{self.home}/sandboxes/{name}/control.sock"):
            self.assertIn(resume.poll(), (None, 0))
        self.tinyvm("stop", name)
        self.assertEqual((resume.wait(), self.inspect(name)["state"]), (0, "stopped"))
        self.tinyvm("start", name)
        self.assertEqual(self.sh(name, "cat /note").stdout, b"unsynced\n")

    def test_one_that_keeps_no_disk_cannot(self):
        name = self.tinyvm("run", "-d", "--from", "booted").stdout.decode().strip()
        self.assert_refused(["hibernate", name], "keeps no disk", "--name")
        self.sh(name, "true")


class Idle(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.listener = socket.create_server(("127.0.0.1", 0))
        cls.listener.settimeout(PATIENCE)
        cls.addClassCleanup(cls.listener.close)
        cls.port = cls.listener.getsockname()[1]
        cls.name = cls.start_sandbox("--idle-pause", "1s", "-p", "0:80", "--host-port", str(cls.port))
        cls.sum = cls.sh(cls.name, "head -c 1000000 /dev/urandom >/dev/shm/data; md5sum /dev/shm/data").stdout
        cls.witness = cls.start_sandbox("--idle-pause", "1s", "--kernel", "min")

    def state(self):
        return self.inspect(self.name)["state"]

    def fall_asleep(self):
        wait_until(lambda: self.state() == "idle", "the sandbox to be idle")

    def test_exec_wakes_it_with_its_memory_and_the_right_time(self):
        for _ in range(2):
            self.fall_asleep()
            time.sleep(2)
            before = time.time()
            date, digest = self.sh(self.name, "date +%s; md5sum /dev/shm/data").stdout.split(b"\n", 1)
            self.assertEqual(digest, self.sum)
            self.assertTrue(before - 2 <= int(date) <= time.time() + 1)

    def test_a_key_wakes_it(self):
        terminal = self.on_terminal("exec", self.name, "--", "sh", "-c", 'echo ready; read -r line; echo "got $line"')
        terminal.expect(b"ready")
        self.fall_asleep()
        terminal.type(b"keys\n")
        terminal.expect(b"got keys")
        self.assertEqual(terminal.finish(), 0)

    def test_a_published_port_wakes_it(self):
        self.tinyvm("exec", "-d", self.name, "--", "nc", "-l", "-p", "80", "-e", "echo", "served")
        self.fall_asleep()
        port = int(self.inspect(self.name)["ports"][0].split()[0].rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            self.assertEqual(connection.makefile("rb").read(), b"served\n")

    def test_it_can_be_paused_saved_and_resumed_meanwhile(self):
        self.fall_asleep()
        self.tinyvm("snapshot", "create", self.name, "asleep")
        self.assertEqual(self.tinyvm("run", "--from", "asleep", "--", "md5sum", "/dev/shm/data").stdout, self.sum)
        self.fall_asleep()
        self.tinyvm("pause", self.name)
        self.assert_refused(["exec", self.name, "--", "true"], "is paused")
        self.tinyvm("resume", self.name)
        self.sh(self.name, "true")

    def test_a_clone_sleeps_and_wakes_with_its_own_memory_and_its_parents(self):
        self.tinyvm("fork", self.name, "clone")
        self.addCleanup(self.tinyvm, "rm", "--force", "clone")
        for script in "cp /dev/shm/data /dev/shm/own", "cmp /dev/shm/data /dev/shm/own":
            wait_until(lambda: self.inspect("clone")["state"] == "idle", "the clone to be idle")
            self.assertEqual(self.sh("clone", f"{script} && md5sum /dev/shm/data").stdout, self.sum)

    def test_a_silent_build_is_not_idle(self):
        self.tinyvm("exec", "-d", self.name, "--", "sh", "-c", "until [ -e /dev/shm/built ]; do :; done")
        self.assert_stays_awake(self.name, self.witness)
        self.sh(self.name, "touch /dev/shm/built")
        self.fall_asleep()

    def test_a_command_that_someone_waits_for_is_not_idle(self):
        client = self.spawn("exec", self.name, "--", "sh", "-c", "echo waiting; cat")
        self.assertEqual(client.stdout.readline(), b"waiting\n")
        self.assert_stays_awake(self.name, self.witness)
        client.stdin.close()
        self.fall_asleep()

    def test_a_slow_reply_is_not_idle(self):
        self.tinyvm("exec", "-d", self.name, "--", "wget", "-O-", f"http://host.internal:{self.port}/")
        with self.listener.accept()[0]:
            self.assert_stays_awake(self.name, self.witness)
        self.fall_asleep()


class FreedMemory(Case):
    def assert_freed_pages_are_not_saved(self, name):
        def saved():
            self.tinyvm("snapshot", "create", name, "measured")
            return stored_bytes(f"{self.home}/snapshots/measured/memory")

        full = saved()
        self.sh(name, "rm /dev/shm/data")
        wait_until(lambda: time.sleep(2) or saved() < full - 8 * MIB, "the freed pages to go")

    def test_it_is_given_back_by_a_clone_as_by_its_parent(self):
        name = self.tinyvm("run", "-d", *SMALL, "--mem", "256M", IMAGE).stdout.decode().strip()
        self.sh(name, f"yes $(seq 999) | head -c {32 * MIB} >/dev/shm/data")
        self.tinyvm("fork", "--rm", name, "clone")
        self.assert_freed_pages_are_not_saved(name)
        self.assert_freed_pages_are_not_saved("clone")
