"""Work of a size that a busy service or an unattended agent reaches. `make soak` has the full sizes."""

import contextlib
import os
import random
import resource
import signal
import socket
import threading
import time

from harness import PATIENCE, QuickCase, is_alive, scaled, wait_until
from mocks.resolver import A, addresses
from test_secrets import KEY, SecretCase
from world import FIRST, NetworkCase

CONNECTIONS = scaled(100, 5000)
SILENT = 1000


class Crowded(NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
        os.mkdir(f"{cls.scratch}/shared")
        cls.name = cls.start_sandbox("--mem", scaled("128M", "1G"), "-v", "shared:/shared", "-p", "4000:3000")

    def test_the_guest_holds_many_connections_to_the_outside_at_once(self):
        with self.world.bind("world", FIRST, SILENT) as listener, contextlib.ExitStack() as held:
            listener.listen(CONNECTIONS)
            holder = self.spawn("exec", self.name, "--", "netprobe", "hold", FIRST, str(SILENT), str(CONNECTIONS))
            listener.settimeout(PATIENCE)
            for _ in range(CONNECTIONS):
                held.enter_context(listener.accept()[0])
            self.assertEqual(int(holder.communicate(timeout=PATIENCE)[0]), CONNECTIONS)
        self.assertEqual(self.fetch("api.test"), "hello from api.test\n")

    def test_a_flood_at_a_published_port_locks_out_no_command_and_every_client_is_served(self):
        self.sh(self.name, "netprobe serve 127.0.0.1 3000 'exec cat'")
        clients = [self.closed_at_end(self.world.make_socket("host", "127.0.0.1")) for _ in range(CONNECTIONS)]

        def dial():
            for client in clients:
                client.settimeout(PATIENCE)
                client.connect(("127.0.0.1", 4000))
                client.sendall(b"x")
                dialled.release()

        dialled = threading.Semaphore(0)
        threading.Thread(target=dial, daemon=True).start()
        # As many as the monitor carries at once. The others wait for them to close.
        wait_until(lambda: int(self.sh(self.name, "pidof cat | wc -w").stdout) >= min(CONNECTIONS, 950), "the flood")
        for client in clients:
            self.assertTrue(dialled.acquire(timeout=PATIENCE))
            client.shutdown(socket.SHUT_WR)
        self.assertEqual({client.recv(1) for client in clients}, {b"x"})

    def test_many_files_of_a_share_are_open_at_once(self):
        self.sh(self.name, f"cd /shared; share_probe open {scaled(200, 20000)}")


class OwnDisk(QuickCase):
    def test_a_guest_that_fills_its_own_disk_stops_starts_and_takes_commands_and_copies(self):
        self.start_sandbox("--name", "glutton")
        self.sh("glutton", "echo kept >/note; fallocate -l $(($(df -P / | awk 'END { print $4 }') - 2000))K /most")
        self.assertIn(b"No space left", self.sh("glutton", "cat /dev/zero >/rest", status=1).stderr)
        self.assert_refused(("cp", self.make_file("more", os.urandom(1 << 20)), "glutton:/"), "No space left")
        self.tinyvm("stop", "glutton")
        self.tinyvm("start", "glutton")
        self.assertEqual(self.sh("glutton", "cat /note; rm /most; echo again >/note").stdout, b"kept\n")


class Snapshots(QuickCase):
    def test_a_clone_whose_snapshot_is_removed_as_it_starts_is_whole_or_is_refused(self):
        parent, chance = self.start_sandbox("--name", "parent"), random.Random(1)
        self.sh(parent, "echo disk >/note; sync; echo memory >/dev/shm/note")
        for _ in range(scaled(1, 20)):
            self.tinyvm("snapshot", "create", parent, "brief")
            clones = [self.spawn("run", "--boot-timeout", "10m", "--from", "brief", *options, "--",
                                 "dd", "if=/note", "iflag=direct", "bs=4k", "status=none")
                      for options in ([], ["--name", "named"], [])]
            time.sleep(chance.random() * chance.choice((0.1, 1)))
            self.tinyvm("snapshot", "rm", "brief")
            for clone in clones:
                output, said = clone.communicate(timeout=PATIENCE)
                self.assertTrue((output, said) == (b"disk\n", b"") or b"no snapshot named 'brief'" in said, (output, said))
            self.tinyvm("rm", "named", status=None)
            self.assertEqual(os.listdir(f"{self.home}/snapshots"), [])


class Killed(SecretCase):
    def test_the_brokers_state_outlasts_its_death_or_the_keepers_at_any_moment_of_its_work(self):
        chance = random.Random(1)
        self.use_own_sandbox("--name", "box", "--allow", "*.test", "--secret", "KEY@api.test", "--ca", self.world.ca)
        stand_in = self.ask("udp", "other.test", A)[1]
        for turn in range(scaled(2, 20)):
            self.world.resolver.names.update({f"{turn}-{number}.test": addresses(FIRST) for number in range(1000)})
            pids = self.inspect(self.name)["pids"]
            work = self.spawn("exec", self.name, "--", "sh", "-c",
                              f"for n in $(seq 0 999); do echo; netprobe hold {turn}-$n.test 80 2; done; sleep 1d")
            work.stdout.readline()
            time.sleep(chance.random() * 2)
            os.kill(pids[("broker", "keeper")[turn % 2]], signal.SIGKILL)
            self.assertRegex(work.communicate(timeout=PATIENCE)[1], rb"tinyvm-(broker|keeper) was killed")
            wait_until(lambda: not any(map(is_alive, pids.values())), "every process to end")
            self.tinyvm("start", self.name)
            self.assertEqual(self.ask("udp", "other.test", A)[1], stand_in)
            self.request(self.open_https("api.test"))
            self.assertEqual(self.keys_seen(self.world.https), [KEY] * (turn + 1))
