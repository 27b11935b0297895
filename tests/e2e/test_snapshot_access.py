"""What a restored guest can reach: its network, its shares, its ports and its secrets."""

import random
import shutil
import socket
from pathlib import Path

import search
from harness import PATIENCE, scaled, wait_until
from mocks.resolver import A
from test_secrets import KEY, SecretCase
from test_shares import ABSENT, READ_ONLY, plant, survey
from world import ECHO, FIRST, NO_NAME, REFUSED, NetworkCase

RESET, STALE = "Connection reset by peer", "Stale file handle"
# A shell that is older than the snapshot, and so keeps the descriptors and the directory it had.
# Its children open the FIFOs: BusyBox's shell exits if a job ends while it is waiting in an open.
ELDER = """mkfifo /tmp/ask /tmp/answer
           setsid sh -c 'while script=$(cat /tmp/ask); do eval "$script" >/tmp/said 2>&1; tee /tmp/answer </tmp/said; done
                        ' >/dev/null 2>&1 &"""


class Restoring:
    """`name` is the sandbox that the helpers act in."""

    @classmethod
    def tell_elder(cls, name, script):
        return cls.sh(name, "cat >/tmp/ask; cat /tmp/answer", input=script.encode()).stdout.decode()

    def elder(self, script):
        return self.tell_elder(self.name, script)

    @classmethod
    def hold_connection(cls, name, label, host, port, feed="echo hi; sleep 1d"):
        """Its program only reads, and leaves its last words in /tmp/LABEL."""
        cls.sh(name, f"""{{ {feed}; }} </dev/null 2>&1 | setsid netprobe tcp {host} {port} >/tmp/{label} 2>&1 &
                         until test -s /tmp/{label}; do sleep 0.2; done""")

    def assert_reset(self, *labels):
        for label in labels:
            self.sh(self.name, f"until grep -q '{RESET}' /tmp/{label}; do sleep 0.2; done")

    def use_clone(self, snapshot, *options, **keywords):
        self.name = self.tinyvm("run", "-d", "--boot-timeout", f"{PATIENCE}s", "--from", snapshot, *options,
                                **keywords).stdout.decode().strip()
        self.addCleanup(self.tinyvm, "rm", "--force", self.name, status=None)


class Network(Restoring, NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.parent = cls.start_sandbox("--name", "parent", "-p", "4000:3000", "--host-port", "80")
        cls.sh(cls.parent, "netprobe serve 127.0.0.1 3000 cat; mkfifo /tmp/local.in /tmp/outside.in")
        cls.hold_connection(cls.parent, "local", "127.0.0.1", 3000, "echo hi; cat <>/tmp/local.in")
        cls.hold_connection(cls.parent, "outside", FIRST, ECHO, "echo hi; cat <>/tmp/outside.in")
        cls.hold_connection(cls.parent, "mapped", f"::ffff:{FIRST}", ECHO)
        cls.hold_connection(cls.parent, "half-closed", FIRST, 8080, r"printf 'GET /events HTTP/1.1\r\n\r\n'")
        cls.addClassCleanup(cls.world.odd_port.events.put, None)
        cls.tinyvm("snapshot", "create", cls.parent, "connected")

    def assert_alive(self, name, label):
        self.sh(name, f"echo again >/tmp/{label}.in; until grep -q again /tmp/{label}; do sleep 0.2; done")

    def test_a_clone_has_its_outside_connections_reset_and_makes_new_ones(self):
        self.use_clone("connected")
        self.assert_reset("outside", "mapped", "half-closed")
        self.assert_alive(self.name, "local")
        self.assertEqual(self.fetch("api.test"), "hello from api.test\n")
        self.assert_echoes("udp", FIRST, ECHO, 4000)
        self.assert_alive(self.parent, "outside")

    def assert_published(self, port):
        with self.world.connect("host", "127.0.0.1", port) as stream:
            stream.sendall(b"hi")
            self.assertEqual(stream.recv(2, socket.MSG_WAITALL), b"hi")

    def test_a_clone_has_none_of_its_parents_ports_until_it_is_given_its_own(self):
        self.use_clone("connected")
        self.assertEqual(self.tinyvm("port", self.name).stdout, b"")
        self.assertEqual(self.probe("fetch", "127.0.0.2", 80, 1, 1, input=b"GET / HTTP/1.0\r\n\r\n", status=None).stdout,
                         b"")
        self.assert_untouched(self.world.host_http)
        self.use_clone("connected", "-p", "4001:3000", "--host-port", "80", "--host-port", str(ECHO))
        self.assertEqual(self.fetch("host.internal"), "hello from host.internal\n")
        self.assert_echoes("tcp", "host.internal", ECHO, 10)
        for port in 4000, 4001:
            self.assert_published(port)


class Secrets(Restoring, SecretCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.parent = cls.start_sandbox("--name", "parent", "--allow", "api.test", "--allow", f"other.test:{ECHO}",
                                       "--secret", "KEY@api.test", "--ca", cls.world.ca)
        cls.placeholder, cls.trust = cls.learn(cls.parent)
        cls.hold_connection(cls.parent, "brokered", "other.test", ECHO)

    def test_a_clone_keeps_the_list_and_takes_a_value_that_no_snapshot_holds(self):
        self.name = self.parent
        self.request(self.open_https("api.test"), "/reflect")
        stand_in = socket.inet_ntoa(self.ask("udp", "other.test", A)[1][0])
        self.tinyvm("snapshot", "create", self.parent, "keyed")
        snapshots = Path(self.home, "snapshots")
        self.assertEqual(search.in_files(snapshots, KEY, self.placeholder), {self.placeholder})

        self.assert_refused(["run", "--from", "keyed", "--", "true"], "KEY", env={**self.env, "KEY": ""})
        self.use_clone("keyed", env={**self.env, "KEY": "the-clones-made-up-key"})
        self.assert_reset("brokered")
        self.assert_echoes("tcp", stand_in, ECHO, 10)
        self.assertEqual(self.learn(self.name), [self.placeholder, self.trust])
        self.request(self.open_https("api.test"))
        self.assertEqual(self.keys_seen(self.world.https), [KEY, "the-clones-made-up-key"])
        self.assert_fails(NO_NAME, "tcp", "second.test", 80)
        self.assert_fails(REFUSED, "tcp", FIRST, 80)

    def test_a_secret_works_after_a_fork_and_after_hibernation(self):
        self.name = "child"
        self.tinyvm("fork", self.parent, self.name)
        self.addCleanup(self.tinyvm, "rm", "--force", self.name)
        self.request(self.open_https("api.test"))
        self.tinyvm("hibernate", self.name)
        self.assertEqual(search.in_files(self.home, KEY, self.placeholder), {self.placeholder})
        self.assert_refused(["resume", self.name], "KEY", env={**self.env, "KEY": ""})
        self.tinyvm("resume", self.name)
        self.request(self.open_https("api.test"))
        self.assertEqual(self.keys_seen(self.world.https), [KEY] * 2)


class Shares(Restoring, NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.top = Path(cls.scratch)
        plant(cls.top, "work/.env", "work/sub/kept", "work/sub/log", "work/removed", "work/replaced", "inner/inside",
              "work/data/file")
        cls.parent = cls.start_sandbox("--name", "parent", "-v", "work:/work", "-v", "inner:/work/inner",
                                       "-v", "work/data:/data", "--hide", ".env")
        cls.sh(cls.parent, ELDER)
        cls.tell_elder(cls.parent, "cd /work/sub; exec 3<kept 4>>log 5<../removed 6<../replaced")
        cls.tinyvm("snapshot", "create", cls.parent, "open")
        (cls.top / "work/removed").unlink()
        plant(cls.top, "work/new")
        (cls.top / "work/new").rename(cls.top / "work/replaced")

    def test_a_clone_finds_its_files_again_and_cannot_change_them(self):
        before = survey(self.top / "work")
        self.use_clone("open")
        self.assertEqual(self.elder("cat <&3; ls; cat ../replaced ../inner/inside"),
                         "work/sub/kept\nkept\nlog\nwork/new\ninner/inside\n")
        for script, cause in [("cat <&5", STALE), ("cat <&6", STALE), ("cat ../.env", ABSENT),
                              ("echo more >&4", READ_ONLY), ("touch new", READ_ONLY),
                              ("mount -o remount,bind,rw /work; touch new", READ_ONLY)]:
            self.assertIn(cause, self.elder(script), script)
        self.assertEqual(survey(self.top / "work"), before)

    def test_a_share_that_is_given_again_is_writable_and_may_be_a_copy(self):
        shutil.copytree(self.top / "work", self.top / "copy")
        before = survey(self.top / "work")
        self.use_clone("open", "-v", "copy:/work")
        self.assertEqual(self.elder("cat <&3; echo more >&4; echo made >new; cat ../inner/inside"),
                         "work/sub/kept\ninner/inside\n")
        self.assertEqual([(self.top / "copy/sub" / name).read_text() for name in ("log", "new")],
                         ["work/sub/log\nmore\n", "made\n"])
        self.assertIn(READ_ONLY, self.elder("touch ../inner/new"))
        self.assertIn("not permitted", self.elder("touch .mcp.json"))
        self.assertEqual(survey(self.top / "work"), before)

    def test_a_clone_follows_no_link_that_its_parent_put_in_a_shares_place(self):
        self.sh(self.parent, "cd /work; mv data old; ln -s ../user data")
        self.addCleanup(self.sh, self.parent, "cd /work; rm data; mv old data")
        for options in [], ["-v", "inner:/work"]:
            self.assert_refused(["run", "--from", "open", *options, "--", "true"], "work/data", "link")

    def test_copying_goes_on_intact_across_snapshots_and_hibernation(self):
        self.name, folder, data = self.parent, self.top / "inner", random.randbytes(scaled(1, 16) << 18)
        (folder / "source").write_bytes(data)
        rounds = folder / "rounds"
        rounds.touch()
        self.elder("""(cd /work/inner; set -e; until test -e stop; do dd if=source of=copy bs=16k iflag=direct
                       cmp source copy; echo >>rounds; done; touch done) >/tmp/copier 2>&1 &""")
        for turn in range(scaled(2, 100)):
            done = rounds.stat().st_size
            wait_until(lambda: rounds.stat().st_size > done, "another copy")
            if turn % 2:
                self.tinyvm("snapshot", "create", self.name, "busy")
                self.tinyvm("snapshot", "rm", "busy")
            else:
                self.tinyvm("hibernate", self.name)
                self.tinyvm("resume", self.name)
        (folder / "stop").touch()
        self.assertEqual(self.elder("wait; test -e /work/inner/done || tail /tmp/copier"), "")
        self.assertTrue((folder / "copy").read_bytes() == data)


class Tap(Restoring, NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox("--net", "tap:tap0", "--ip", "192.168.78.2/24", "--gateway", "192.168.78.1",
                                     "--idle-pause", "1s")

    def test_it_cannot_be_forked(self):
        self.assert_refused(["fork", self.name, "child"], "TAP")
        self.assertEqual(self.tinyvm("ls", "-q").stdout.decode().split(), [self.name])

    def test_a_silent_connection_to_the_outside_keeps_it_awake(self):
        witness = self.start_sandbox("--idle-pause", "1s", "--kernel", "min")
        self.addCleanup(self.tinyvm, "rm", "--force", witness)
        self.hold_connection(self.name, "silent", "192.168.78.1", ECHO)
        self.assert_stays_awake(self.name, witness)
        self.sh(self.name, "killall netprobe")
        wait_until(lambda: self.inspect(self.name)["state"] == "idle", "the sandbox to be idle")
