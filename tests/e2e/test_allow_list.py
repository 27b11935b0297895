"""--allow: only the listed hosts and ports are reached, whatever root does in the guest."""

import os
import signal
from pathlib import Path

from harness import IMAGE, SMALL, scaled, wait_until
from mocks.resolver import A, NXDOMAIN, TXT, addresses
from world import (CLOSED, ECHO, FIRST, HOST_PUBLIC, LATE_ECHO, NO_NAME, NO_ROUTE, PROXIED, REFUSED, SECOND,
                   SECOND_IPV6, UNUSED, NetworkCase, get, read_all)

SILENT = 1000
RULES = ["api.test", "api.test:8080", f"api.test:{CLOSED}", f"api.test:{LATE_ECHO}", "*.wild.test",
         f"{FIRST}:{ECHO}", f"{FIRST}:{SILENT}"]


class AllowList(NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox(*(f"--allow={rule}" for rule in RULES), "--host-port", "80")

    def await_idle_broker(self):
        status = Path(f"/proc/{self.inspect(self.name)['pids']['broker']}/status")
        wait_until(lambda: "Threads:\t1\n" in status.read_text(), "the broker's threads to end")

    def test_a_listed_name_works_and_is_logged(self):
        self.world.resolver.names["deep.in.wild.test"] = addresses(FIRST)
        for name in "api.test", "API.test.", "deep.in.wild.test":
            self.assertEqual(self.fetch(name), f"hello from {name}\n")
        self.assert_logged("allow api.test:80", "allow deep.in.wild.test:80")
        for log in self.network_log(), self.tinyvm("logs", self.name).stdout.decode():
            self.assertRegex(log, r"\A\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [^\d]")

    def test_no_query_for_an_unlisted_name_leaves(self):
        for protocol, name, kind in [("udp", "second.test", A), ("tcp", "data.second.test", TXT),
                                     ("udp", "wild.test", A), ("udp", "notapi.test", A)]:
            self.assertEqual(self.ask(protocol, name, kind)[0] & 0xF, NXDOMAIN)
        self.assert_untouched(self.world.resolver)
        self.assert_logged("deny second.test not on the allow-list", "deny data.second.test")

    def test_other_addresses_ports_and_protocols_are_refused(self):
        for host, port in (SECOND, 80), (FIRST, 80), ("api.test", ECHO):
            self.assert_fails(REFUSED, "tcp", host, port)
        for host in SECOND, FIRST, "api.test":
            self.assert_fails(NO_ROUTE, "udp", host, ECHO)
        world = self.world
        self.assert_untouched(world.second, world.http, world.tcp_echo, world.udp_echo, world.second_udp_echo)
        self.assert_logged(f"deny {SECOND}:80", f"deny api.test:{ECHO}", f"deny {SECOND}:{ECHO} UDP")

    def test_ipv6_that_root_turns_on_leads_nowhere(self):
        switch = "/proc/sys/net/ipv6/conf/eth0/disable_ipv6"
        self.addCleanup(self.sh, self.name, f"echo 1 >{switch}")
        self.sh(self.name, f"""set -e; cd /proc/sys/net/ipv6
                               echo 0 >conf/eth0/accept_dad; echo 100 >neigh/eth0/retrans_time_ms
                               echo 0 >{switch}; ip address add 2001:db8::15/64 dev eth0""")
        self.assert_fails(NO_ROUTE, "tcp", SECOND_IPV6, 80)
        self.assert_untouched(self.world.second_ipv6)

    def test_other_ports_and_listed_addresses_are_plain_streams(self):
        self.assertEqual(self.fetch("api.test", 8080, get("any")), "hello from any\n")
        self.assert_echoes("tcp", FIRST, ECHO, scaled(1, 100) * 1000000)
        self.assert_echoes("tcp", "api.test", LATE_ECHO, 100000)
        self.assert_fails(REFUSED, "tcp", "api.test", CLOSED)

    def test_a_name_is_resolved_at_each_connection(self):
        self.fetch("api.test")
        self.world.resolver.names["api.test"] = addresses(UNUSED, SECOND)
        self.fetch("api.test")
        self.assertEqual([len(mock.requests()) for mock in (self.world.http, self.world.second)], [1, 1])

    def test_a_listed_name_cannot_be_pointed_at_the_host(self):
        self.world.resolver.names["api.test"] = addresses(HOST_PUBLIC)
        self.assertIn(f"{HOST_PUBLIC}:80", self.fetch("api.test"))
        self.assert_untouched(self.world.host_http)

    def test_a_listed_name_cannot_front_another_in_any_request(self):
        self.assertIn("for another host", self.fetch("api.test", request=get("other.test")))
        self.assert_untouched(self.world.resolver, self.world.http)
        stream = self.open_stream("api.test", 80)
        stream.sendall(get("api.test", Connection="keep-alive") + get("other.test"))
        self.assertRegex(read_all(stream), b"(?s)hello from api.test.* 403 ")
        self.assertEqual(len(self.world.http.requests()), 1)

    def test_a_rule_can_be_added_while_it_runs(self):
        self.world.resolver.names["later.test"] = addresses(FIRST)
        self.assert_fails(NO_NAME, "tcp", "later.test", 80)
        self.assert_refused(["allow", self.name, "http://later.test"], "http://later.test", "not a URL")
        self.tinyvm("allow", self.name, "later.test")
        self.assertEqual(self.fetch("later.test"), "hello from later.test\n")

    def test_a_rule_that_is_removed_cuts_its_connections_and_no_others(self):
        self.tinyvm("allow", self.name, f"other.test:{ECHO}")
        doomed, spared = self.open_stream("other.test", ECHO), self.open_stream(FIRST, ECHO)
        for stream in doomed, spared:
            stream.sendall(b"x")
            self.assertEqual(stream.recv(1), b"x")
        self.assert_refused(["deny", self.name, "never.test"], "never.test")
        self.tinyvm("deny", self.name, f"other.test:{ECHO}")
        self.assertEqual(doomed.recv(1), b"")
        spared.sendall(b"y")
        self.assertEqual(spared.recv(1), b"y")
        self.assert_fails(NO_NAME, "tcp", "other.test", ECHO)
        self.assertNotIn(f"other.test:{ECHO}", self.inspect(self.name)["rules"])

    def test_no_rule_is_added_if_one_is_wrong(self):
        self.assert_refused(["allow", self.name, "good.test", "bad.*.test"], "bad.*.test")
        self.assertNotIn("good.test", self.inspect(self.name)["rules"])

    def test_a_host_port_needs_no_rule(self):
        self.assertEqual(self.fetch("host.internal"), "hello from host.internal\n")

    def test_many_connections_all_succeed_and_leave_nothing_behind(self):
        at_once, rounds = scaled((20, 1), (200, 25))
        answers = self.probe("fetch", "api.test", 80, at_once, rounds, input=get("api.test")).stdout
        self.assertEqual(answers.count(b"hello from api.test\n"), at_once * rounds)
        self.await_idle_broker()
        self.assertEqual(self.world.outward_sockets(), 0)

    def test_connections_can_be_held_open_up_to_the_cap(self):
        self.await_idle_broker()
        with self.world.bind("world", FIRST, SILENT) as listener:
            listener.listen(2048)
            self.assertEqual(int(self.probe("hold", FIRST, SILENT, scaled(10, 1030)).stdout), scaled(10, 1024))
        self.await_idle_broker()
        self.assertEqual(self.fetch("api.test"), "hello from api.test\n")


class Settings(NetworkCase):
    def test_an_empty_list_denies_all_and_the_exit_names_what_was_denied(self):
        result = self.run_guest(f"netprobe tcp api.test 80; netprobe tcp {SECOND} 80", "--allow", "", status=1)
        self.assertEqual(result.stdout, b"")
        self.assertRegex(result.stderr.decode(),
                         rf"(?s)\A{NO_NAME}\n{REFUSED}\ntinyvm: .*--allow api\.test.*--allow {SECOND}:80")
        self.assert_untouched(self.world.resolver, self.world.http, self.world.second)

    def test_added_and_removed_rules_outlast_a_restart_and_a_dead_broker_ends_the_sandbox(self):
        self.use_own_sandbox("--name", "listed", "--allow", "second.test")
        self.tinyvm("allow", self.name, "api.test")
        self.tinyvm("deny", self.name, "second.test")
        self.tinyvm("stop", self.name)
        self.tinyvm("start", self.name)
        self.assertEqual(self.fetch("api.test"), "hello from api.test\n")
        self.assert_fails(NO_NAME, "tcp", "second.test", 80)
        os.kill(self.inspect(self.name)["pids"]["broker"], signal.SIGKILL)
        self.tinyvm("wait", self.name, status=None)
        self.assertIn("tinyvm-broker", self.inspect(self.name)["message"])

    def test_a_company_proxy_carries_listed_names_and_hears_of_no_other(self):
        self.use_own_sandbox("--allow", "api.test", "--allow", f"api.test:{ECHO}", env=PROXIED)
        self.assertEqual(self.fetch("api.test"), "hello from api.test\n")
        stream = self.open_stream("api.test", ECHO)
        stream.sendall(b"x")
        self.assertEqual(stream.recv(1), b"x")
        self.assert_fails(NO_NAME, "tcp", "second.test", 80)
        self.assertEqual([request["path"] for request in self.world.proxy.requests()],
                         ["http://api.test/", f"api.test:{ECHO}"])
        self.assert_untouched(self.world.resolver)
        self.assertNotIn(b"proxy", self.sh(self.name, "env").stdout.lower())

    def test_bad_settings_stop_the_start(self):
        Path(self.scratch, "key.ini").write_text("[sandbox]\nalow = api.test\n")
        Path(self.scratch, "section.ini").write_text("[sandbx]\nallow = api.test\n")
        for options, env, *phrases in [
                ("--allow https://api.test", {}, "https://api.test", "not a URL"),
                ("--allow api.*.test", {}, "api.*.test", "*.example.com"),
                (f"--allow {FIRST}", {}, FIRST, "needs a port"),
                ("--allow api.test:65536", {}, "1 to 65535"),
                ("--allow api.test --net tap:tap0", {}, "--allow", "tap"),
                ("--allow api.test", {"HTTPS_PROXY": "socks5://proxy.test"}, "HTTPS_PROXY"),
                ("--config key.ini", {}, "key.ini", "alow", "'allow'"),
                ("--config section.ini", {}, "section.ini", "sandbx")]:
            with self.subTest(options):
                self.assert_refused(["run", *SMALL, *options.split(), IMAGE, "--", "true"], *phrases,
                                    env={**self.env, **env})
