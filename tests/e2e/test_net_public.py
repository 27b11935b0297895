"""The default network: what a guest reaches, what it does not, and how names resolve."""

import resource
import struct

from harness import scaled, wait_until
from mocks.resolver import A, AAAA, NXDOMAIN, SERVFAIL, SRV, TRUNCATED, TXT, addresses, encode_name
from world import (CLOSED, ECHO, FIRST, GUEST_GATEWAY, GUEST_RESOLVER, HOST_PUBLIC, LATE_ECHO, NO_NETWORK,
                   NO_ROUTE, REFUSED, SECOND, SECOND_IPV6, STUB_RESOLVER, NetworkCase, get)

RECORDS = {**addresses(FIRST, SECOND_IPV6), TXT: [b"\5hello"],
           SRV: [struct.pack("!3H", 1, 2, 443) + encode_name("api.test")]}
LARGE_TEXT = [b"\xfa" + bytes([letter]) * 250 for letter in b"abcdefghijkl"]


class Public(NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()

        def enter_with_the_usual_limit():
            cls.world.enter()
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

        cls.name = cls.start_sandbox("--mem", "256M", "--host-port", "80", preexec_fn=enter_with_the_usual_limit)

    def test_names_follow_the_hosts_linked_resolver_file_when_it_is_replaced(self):
        self.assertEqual(self.fetch("api.test"), "hello from api.test\n")
        self.world.ipv6_resolver.names = {"api.test": addresses(SECOND)}
        self.world.use_resolvers("::1")
        self.fetch("api.test")
        self.assertEqual([len(mock.requests()) for mock in (self.world.http, self.world.second)], [1, 1])

    def check_every_kind_of_answer(self, resolver, protocol):
        resolver.names = {"all.test": RECORDS, "large.test": {TXT: LARGE_TEXT}}
        for kind, records in RECORDS.items():
            self.assertEqual(self.ask(protocol, "all.test", kind)[1], records)
        self.assertEqual(self.ask(protocol, "absent.test", A)[0] & 0xF, NXDOMAIN)
        flags, records = self.ask(protocol, "large.test", TXT)
        self.assertEqual((flags & TRUNCATED, records), (0, LARGE_TEXT) if protocol == "tcp" else (TRUNCATED, []))

    def test_every_kind_of_record_resolves_through_a_loopback_stub(self):
        for protocol in "udp", "tcp":
            self.check_every_kind_of_answer(self.world.resolver, protocol)

    def test_every_kind_of_record_resolves_through_an_ipv6_resolver(self):
        self.world.use_resolvers("::1")
        for protocol in "udp", "tcp":
            self.check_every_kind_of_answer(self.world.ipv6_resolver, protocol)

    def test_a_dead_resolver_is_passed_over_and_the_last_one_gives_an_error(self):
        self.world.use_resolvers("127.0.0.54", STUB_RESOLVER)
        self.assertEqual(self.ask("udp", "api.test", A)[1], RECORDS[A])
        self.world.use_resolvers("127.0.0.54")
        self.assertEqual(self.ask("udp", "api.test", A, tries=1)[0] & 0xF, SERVFAIL)

    def test_datagrams_of_any_size_come_back_whole_or_fail(self):
        for size_bytes in 1472, 1473, 4000, 60000, 65492:
            self.assert_echoes("udp", FIRST, ECHO, size_bytes)
        self.assertEqual(self.probe("udp", FIRST, ECHO, input=bytes(65493), status=1).stderr.decode(), NO_ROUTE + "\n")
        self.assert_echoes("udp", FIRST, ECHO, 1)

    def test_a_long_stream_comes_back_whole(self):
        self.assert_echoes("tcp", FIRST, ECHO, scaled(2, 100) * 1000000)

    def test_a_small_mtu_still_carries_streams_and_refuses_what_it_must_split(self):
        self.sh(self.name, "ip link set eth0 mtu 1500")
        self.addCleanup(self.sh, self.name, "ip link set eth0 mtu 65520")
        self.assertEqual(self.probe("udp", FIRST, ECHO, input=bytes(1473), status=1).stderr.decode(), NO_ROUTE + "\n")
        self.assert_echoes("udp", FIRST, ECHO, 1472)
        self.assert_echoes("tcp", FIRST, ECHO, scaled(200, 100000) * 1000)

    def test_an_answer_arrives_after_the_guest_has_shut_down_its_writing(self):
        self.assert_echoes("tcp", FIRST, LATE_ECHO, 300000)

    def test_the_hosts_own_listeners_are_out_of_reach(self):
        for address in GUEST_GATEWAY, GUEST_RESOLVER, HOST_PUBLIC:
            self.assert_fails(REFUSED, "tcp", address, ECHO)
            self.assert_fails(NO_ROUTE, "udp", address, ECHO)
        self.assert_untouched(self.world.host_tcp_echo, self.world.host_udp_echo)

    def test_a_host_port_is_reached_by_its_name_and_not_through_the_gateway(self):
        self.assert_fails(REFUSED, "tcp", GUEST_GATEWAY, 80)
        self.assertEqual(self.fetch("host.internal"), "hello from host.internal\n")

    def test_ipv6_fails_outright_so_a_name_with_both_addresses_works(self):
        self.world.resolver.names["both.test"] = RECORDS
        self.assertEqual(self.ask("udp", "both.test", AAAA)[1], RECORDS[AAAA])
        self.assert_fails(NO_NETWORK, "tcp", SECOND_IPV6, 80)
        self.assertEqual(self.fetch("both.test"), "hello from both.test\n")

    def test_a_closed_port_is_refused(self):
        self.assert_fails(REFUSED, "tcp", FIRST, CLOSED)

    def test_many_connections_all_succeed_and_leave_no_socket(self):
        at_once, rounds = scaled((50, 2), (200, 25))
        answers = self.probe("fetch", FIRST, 80, at_once, rounds, input=get("api.test")).stdout
        self.assertEqual(answers.count(b"hello from api.test\n"), at_once * rounds)
        wait_until(lambda: not self.world.outward_sockets(), "tinyvm-net to close its sockets")


class FirstUse(NetworkCase):
    def test_the_helper_starts_at_the_first_frame_even_if_the_images_resolver_file_dangles(self):
        self.use_own_sandbox("--name", "dangling", "--net", "none")
        self.sh(self.name, "ln -sf /run/absent/resolv.conf /etc/resolv.conf")
        self.tinyvm("stop", self.name)
        self.tinyvm("start", "--net", "public", self.name)
        self.assertNotIn("net", self.inspect(self.name)["pids"])
        self.assertEqual(self.fetch("api.test"), "hello from api.test\n")
        self.assertIn("net", self.inspect(self.name)["pids"])
