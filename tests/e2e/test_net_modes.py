"""The other networks, `none` and `tap:`, and the host's ports that a guest is offered."""

from harness import IMAGE, SMALL, scaled
from mocks.resolver import addresses
from world import CLOSED, ECHO, FIRST, LATE_ECHO, NO_NETWORK, REFUSED, NetworkCase, get

TAP_HOST, JUMBO_HOST = "192.168.78.1", "192.168.79.1"


class NoNetwork(NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        offers = [f"--host-port={port}" for port in (80, LATE_ECHO, CLOSED)]
        cls.name = cls.start_sandbox("--net", "none", *offers)

    def test_the_guest_has_only_its_loopback(self):
        self.assertEqual(self.sh(self.name, "ls /sys/class/net").stdout, b"lo\n")
        self.assert_fails(NO_NETWORK, "tcp", FIRST, 80)
        self.probe("serve", "127.0.0.1", 2000, "cat")
        self.assert_echoes("tcp", "localhost", 2000, 100)
        self.assertNotIn("net", self.inspect(self.name)["pids"])

    def test_a_host_port_takes_many_connections_at_once(self):
        at_once, rounds = scaled((10, 1), (100, 10))
        answers = self.probe("fetch", "host.internal", 80, at_once, rounds, input=get("host")).stdout
        self.assertEqual(answers.count(b"hello from host\n"), at_once * rounds)

    def test_a_host_port_answers_after_a_half_close(self):
        self.assert_echoes("tcp", "host.internal", LATE_ECHO, scaled(1, 100) * 1000000)

    def test_a_port_that_was_not_offered_is_refused(self):
        self.assert_fails(REFUSED, "tcp", "host.internal", ECHO)
        self.assert_untouched(self.world.host_tcp_echo)

    def test_an_offered_port_with_no_listener_ends_the_connection(self):
        self.assertEqual(self.probe("tcp", "host.internal", CLOSED, status=None).stdout, b"")


class Tap(NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.world.make_resolver(TAP_HOST).names = {"router.test": addresses(TAP_HOST)}
        cls.name = cls.start_sandbox("--net", "tap:tap0", "--ip", "192.168.78.2/24", "--gateway", TAP_HOST,
                                     "--dns", TAP_HOST, "--host-port", "80")

    def check_traffic(self, host):
        for size_bytes in 1472, 1473, 4000, 60000:
            self.assert_echoes("udp", host, ECHO, size_bytes)
        self.assert_echoes("tcp", host, ECHO, scaled(1, 100) * 1000000)

    def test_the_guest_uses_the_given_name_server_and_gateway(self):
        self.assertEqual(self.fetch("router.test"), "hello from router.test\n")
        self.assertEqual(self.fetch("192.168.77.1"), "hello from 192.168.77.1\n")
        self.assertNotIn("net", self.inspect(self.name)["pids"])

    def test_datagrams_and_streams_come_back_whole(self):
        self.check_traffic(TAP_HOST)

    def test_a_host_port_works(self):
        self.assertEqual(self.fetch("host.internal"), "hello from host.internal\n")

    def test_a_guest_takes_the_devices_mtu_and_may_choose_its_own_address(self):
        self.use_own_sandbox("--net", "tap:jumbo0")
        setup = "ip address add 192.168.79.2/24 dev eth0 && cat /sys/class/net/eth0/mtu"
        self.assertEqual(self.sh(self.name, setup).stdout, b"9000\n")
        self.check_traffic(JUMBO_HOST)

    def test_bad_settings_stop_the_start(self):
        for options, *phrases in [
                ("--net tap:absent0", "absent0", "ip tuntap add"),
                ("--net tap:tap0", "tap0", "no other VM"),
                ("--net tap:out", "out", "must be a TAP device"),
                ("--net bridge", "bridge", "tap:NAME"),
                ("--ip 192.168.78.3/24", "--ip", "tap:NAME"),
                ("--net tap:jumbo0 --ip 192.168.79.2", "192.168.79.2"),
                ("--net tap:jumbo0 --ip 192.168.79.2/24 --gateway 192.168.80.1", "192.168.80.1", "--ip"),
                ("--host-port 65536", "65536")]:
            with self.subTest(options):
                self.assert_refused(["run", *SMALL, *options.split(), IMAGE, "--", "true"], *phrases)
