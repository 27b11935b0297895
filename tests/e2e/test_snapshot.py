"""Snapshots, clones and forks: what they keep, and what each clone has of its own."""

import json
import os
import socket
import subprocess
import time

from harness import BUILD, PATIENCE, Case, scaled, wait_until
from saved_files import read, stored_bytes

MIB = 2**20


class Cloning(Case):
    @classmethod
    def save(cls, sandbox, snapshot):
        cls.tinyvm("snapshot", "create", sandbox, snapshot)
        return snapshot

    @classmethod
    def in_clone(cls, snapshot, script, *options, **keywords):
        return cls.tinyvm("run", "--from", snapshot, *options, "--", "sh", "-c", script, **keywords).stdout

    @classmethod
    def start_clone(cls, snapshot, *options):
        return cls.tinyvm("run", "-d", "--from", snapshot, *options).stdout.decode().strip()


class Clones(Cloning):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.parent = cls.start_sandbox("--name", "parent", "-e", "KIND=parent", "-e", "KEPT=yes")
        cls.sh("parent", "echo memory >/dev/shm/note; echo disk >/note; sync; echo unsynced >/late")
        cls.tinyvm("exec", "-d", "parent", "--", "sh", "-c", "echo one; read -r line </dev/shm/go || sleep 9999")
        cls.saved_uptime = float(cls.sh("parent", "cut -d' ' -f1 /proc/uptime").stdout)
        cls.save("parent", "first")
        cls.saved_at = time.time()
        cls.sh("parent", "echo changed | tee /dev/shm/note /note /late; sync")

    def test_a_clone_has_the_memory_disk_and_processes_of_that_instant(self):
        self.assertEqual(self.in_clone("first", "cat /dev/shm/note /late; echo 3 >/proc/sys/vm/drop_caches; cat /note; "
                                                "pidof sleep | wc -w; echo $KIND $KEPT", "-e", "KIND=clone"),
                         b"memory\nunsynced\ndisk\n1\nclone yes\n")
        self.assertEqual(self.sh("parent", "cat /note").stdout, b"changed\n")
        self.assertEqual(self.tinyvm("ls", "-q").stdout.count(b"vm-"), 0)

    def test_the_wall_clock_is_right_and_monotonic_time_goes_on(self):
        time.sleep(max(0, self.saved_at + scaled(5, 30) - time.time()))
        before = time.time()
        date, uptime, log = self.in_clone("first", "date +%s; cut -d' ' -f1 /proc/uptime; dmesg").split(b"\n", 2)
        self.assertTrue(before - 2 <= int(date) <= time.time() + 1, (before, date))
        self.assertGreater(float(uptime), self.saved_uptime)
        self.assertNotRegex(log, rb"(?i)lockup|detected.*stall")
        # A host that has given up its own TSC, as a lab that booted under load may, cannot keep a guest's.
        if read("/sys/devices/system/clocksource/clocksource0/current_clocksource") == b"tsc\n":
            self.assertNotRegex(log, rb"(?i)unstable")

    def test_each_clone_has_its_own_randomness_and_name(self):
        count = scaled(4, 20)
        seen = [self.in_clone("first", "head -c 16 /dev/urandom | md5sum | cut -c-32; hostname; cat /etc/hostname; "
                                       "awk '/^127.0.1.1/ { print $2; exit }' /etc/hosts").split() for _ in range(count)]
        self.assertEqual(len({random for random, *_ in seen}), count)
        self.assertEqual(len({name for _, name, *_ in seen}), count)
        self.assertEqual({len(set(names)) for _, *names in seen}, {1})

    def test_a_session_is_there_to_attach_to_from_any_byte(self):
        clone = self.start_clone("first")
        self.addCleanup(self.tinyvm, "kill", clone)
        self.assertEqual(self.inspect(clone)["sessions"], 1)
        self.assertEqual(self.spawn("attach", "--offset", "1", clone).stdout.read(3), b"ne\n")

    def test_forks_see_neither_each_other_nor_their_parent(self):
        self.assertEqual(self.tinyvm("fork", "parent", "left", "right").stdout, b"left\nright\n")
        self.addCleanup(self.tinyvm, "rm", "-f", "left", "right")
        for name in "left", "right", "parent":
            self.sh(name, "hostname >>/names; sync")
        for name in "left", "right", "parent":
            self.assertEqual(self.sh(name, "echo 3 >/proc/sys/vm/drop_caches; cat /names").stdout.decode(), name + "\n")
        self.assertEqual([name for name in os.listdir(f"{self.home}/snapshots") if name[0] == "."], [])

    def test_a_fork_that_fails_leaves_no_clone(self):
        self.assert_refused(["fork", "parent", "fine", "parent"], "'parent' is taken")
        self.assertNotIn(b"fine", self.tinyvm("ls", "-q").stdout)
        self.assertEqual(self.inspect("parent")["state"], "running")

    def test_only_pages_in_use_take_space(self):
        (facts,) = [each for each in json.loads(self.tinyvm("snapshot", "ls", "--json").stdout) if each["name"] == "first"]
        self.assertEqual((facts["sandbox"], facts["settings"]["mem"]), ("parent", "128M"))
        self.assertEqual(facts["memory_bytes"], stored_bytes(f"{facts['path']}/memory"))
        self.assertLess(facts["memory_bytes"], 64 * MIB)
        self.assertLess(facts["disk_bytes"], MIB)
        self.assertRegex(self.tinyvm("snapshot", "ls").stdout, rb"\nfirst +20\d\d-.* 128M .* parent\n")

    def test_a_paused_sandbox_stays_paused_and_its_clone_runs(self):
        self.tinyvm("pause", "parent")
        self.addCleanup(self.tinyvm, "resume", "parent")
        self.save("parent", "paused")
        self.assertEqual(self.inspect("parent")["state"], "paused")
        self.assertEqual(self.in_clone("paused", "cat /note"), b"changed\n")

    def test_the_machine_cannot_be_changed(self):
        for options, phrase in ((["--mem", "256M"], "cannot change its --mem, which is 128M"),
                                (["--cpus", "2"], "--cpus"), (["--net", "none"], "--net"),
                                (["-v", ".:/work"], "cannot gain one"), (["busybox"], "leave out the image")):
            self.assert_refused(["run", "--from", "first", *options, "--", "true"], "snapshot 'first'", phrase)
        self.in_clone("first", "true", "--mem", "0.125G")

    def test_bad_names_are_refused(self):
        for args in ("run", "--from", "absent"), ("snapshot", "rm", "absent"), ("snapshot", "verify", "absent"):
            self.assert_refused(args, "no snapshot named 'absent'")
        self.assert_refused(["snapshot", "create", "parent", "../up"], "cannot name a snapshot")
        self.assert_refused(["snapshot", "create", "absent", "x"], "no sandbox named 'absent'")
        self.assert_refused(["fork", "parent", "a b"], "cannot name a sandbox")

    def test_all_of_it_is_in_the_library(self):
        name = self.start_clone("first", "--name", "embedded")
        self.addCleanup(self.tinyvm, "rm", "-f", name)
        result = subprocess.run([f"{BUILD}/tests/host/embed_clones", name], env=self.env, capture_output=True,
                                timeout=PATIENCE)
        self.assertEqual((result.stderr, result.stdout),
                         (b"", b"kept\nkept\nNo such file or directory\noffset 7\nafter\n"))


class Chains(Cloning):
    def test_a_chain_outlives_its_snapshots_and_leaves_nothing(self):
        name = self.start_sandbox()
        self.sh(name, "head -c 1000000 /dev/urandom >/dev/shm/untouched; md5sum /dev/shm/untouched >/sums")
        length = scaled(2, 20)
        for link in range(length):
            self.sh(name, f"head -c 100000 /dev/urandom >/file{link}; md5sum /file{link} >>/sums; sync")
            self.save(name, "link")
            self.tinyvm("rm", "-f", name)
            name = self.start_clone("link", *(["--name", f"clone{link}"] if link % 2 == (length - 1) % 2 else []))
            self.tinyvm("snapshot", "rm", "link")
        self.sh(name, "echo 3 >/proc/sys/vm/drop_caches; md5sum -c /sums")
        self.tinyvm("stop", name)
        self.assertEqual({"base.img", "frozen", "layer"},
                         set(os.listdir(f"{self.home}/sandboxes/{name}")) - {"lock", "log", "outcome", "settings", "totals"})
        self.tinyvm("start", name)
        self.assertEqual(self.sh(name, "grep file /sums | md5sum -c | grep -c OK").stdout, b"%d\n" % length)
        self.tinyvm("rm", "-f", name)
        self.assertEqual(self.stored_paths(), [])


class Busy(Cloning):
    """Snapshots of a machine in which everything is going on."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox("--cpus", "2")

    def background(self, script):
        pid = self.sh(self.name, f"setsid sh -c '{script}' </dev/null >/dev/null 2>&1 & echo $!").stdout.decode()
        self.addCleanup(self.sh, self.name, f"kill -9 -{pid}")

    def test_timers_go_on_and_time_never_goes_back_on_any_cpu(self):
        self.background("keep_time run; sleep 9999")
        self.sh(self.name, "keep_time check")
        for round_ in range(scaled(2, 200)):
            if round_ % 2 == 0:
                self.save(self.name, "ticking")
            self.assertEqual(self.in_clone("ticking", "keep_time check"), b"3 loops advanced, and time went back by 0 ns\n")

    def test_disk_writes_in_flight_are_neither_lost_nor_waited_for(self):
        self.background("while :; do head -c 262144 /dev/urandom >/dev/shm/block; "
                        "dd if=/dev/shm/block of=/churn bs=64k oflag=direct conv=notrunc,fsync; "
                        "dd if=/churn bs=64k iflag=direct | cmp - /dev/shm/block; echo $? >>/dev/shm/rounds; done")
        self.sh(self.name, "until [ -s /dev/shm/rounds ]; do sleep 0.1; done")
        for _ in range(scaled(2, 100)):
            self.assertEqual(self.in_clone(self.save(self.name, "writing"),
                                           "n=$(wc -l </dev/shm/rounds); "
                                           "until [ $(wc -l </dev/shm/rounds) -gt $n ]; do sleep 0.1; done; "
                                           "sort -u /dev/shm/rounds"), b"0\n")

    def test_a_flooded_console_goes_on(self):
        # The port interrupts the first CPU, and a writer on the second never lets it run out of bytes.
        self.background("exec taskset 2 yes flood >/dev/console")
        console = f"{self.scratch}/console"
        clone = self.start_clone(self.save(self.name, "flooded"), "--console", console)
        self.addCleanup(self.tinyvm, "kill", clone)
        wait_until(lambda: read(console).count(b"flood") > 800, "the console")
        self.assertEqual(self.sh(clone, "taskset 1 echo heard").stdout, b"heard\n")

    def test_an_exec_that_is_not_read_drains_and_holds_up_no_one(self):
        stalled = self.spawn("exec", self.name, "--", "sh", "-c", "head -c 4000000 /dev/zero; touch /dev/shm/drained")
        self.assertEqual(stalled.stdout.read(1), b"\0")
        self.assertEqual(self.in_clone(self.save(self.name, "stalled"),
                                       "until [ -e /dev/shm/drained ]; do sleep 0.1; done; echo drained"), b"drained\n")
        self.assertEqual((len(stalled.stdout.read()), stalled.wait()), (3999999, 0))

    def test_a_vsock_connection_is_reset(self):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.inspect(self.name)["socket"] + "_77")
            listener.listen()
            listener.settimeout(PATIENCE)
            self.background("vsock_peer connect 77 echo; touch /dev/shm/was_reset; sleep 9999")
            with listener.accept()[0]:
                self.save(self.name, "connected")
                self.sh(self.name, "[ ! -e /dev/shm/was_reset ]")
        self.in_clone("connected", "until [ -e /dev/shm/was_reset ]; do sleep 0.1; done")


class SelfPaused(Cloning):
    def test_it_goes_on_in_a_clone_once_that_has_its_own_name(self):
        name = self.start_sandbox("--guest-pause")
        # With one CPU and these priorities, the script gets ahead of init if it can.
        self.sh(name, "sleep 1; renice 19 -p 1; renice -20 -p $$; /run/tinyvm/pause; status=$?; "
                      "read name </proc/sys/kernel/hostname; echo $status $name >/dev/shm/woke", "-d")
        wait_until(lambda: self.inspect(name)["state"] == "paused", "the pause")
        self.assertEqual(self.in_clone(self.save(name, "waiting"),
                                       "until [ -s /dev/shm/woke ]; do sleep 0.1; done; cat /dev/shm/woke",
                                       "--name", "woken", "--rm"), b"0 woken\n")


class Large(Cloning):
    def test_memory_above_the_hole_is_kept_with_what_the_disk_put_there(self):
        name = self.start_sandbox("--mem", "5G")
        sums = self.sh(name, f"head -c {scaled(2, 2000) * MIB} /dev/urandom >/dev/shm/random; "
                             "dd if=/dev/vda of=/dev/shm/read bs=1M count=2 iflag=direct; "
                             "md5sum /dev/shm/* /bin/*box").stdout
        self.assertEqual(self.in_clone(self.save(name, "large"), "md5sum /dev/shm/* /bin/*box"), sums)
        with open(f"{self.home}/snapshots/large/memory", "rb") as memory:
            self.assertGreater(os.lseek(memory.fileno(), 4096 * MIB, os.SEEK_DATA), 0)
