"""A container image finds what Docker would give it."""

import json

from harness import SMALL, Case
from oci import Layout, directory, entry, symlink, tar
from test_images import SYSTEM

SERVICE = tar(entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\ndb:x:999:999::/:/bin/sh\n"),
              entry("etc/group", b"db:x:999:\nssl:x:101:db\n"), directory("data", 0o775),
              directory("run/db", 0o2770, uid=999, gid=999), entry("run/db/seed", b"seed\n", uid=999, mode=0o600),
              symlink("run/link", "db"), directory("run/tinyvm"), entry("run/tinyvm/pause", mode=0o755))
# The worker would die of the TERM that a stop sends to every process.
SUPERVISOR = """sleep 9999 & trap 'kill -0 $! && echo in order >/data/end; exit' QUIT
                echo ready; while :; do sleep 0.1; done"""


class AsDocker(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        layout = Layout(f"{cls.scratch}/layout").add(
            [SYSTEM, SERVICE], User="1001", StopSignal="SIGQUIT", Volumes={"/var/lib/db": {}},
            ExposedPorts={"5432/tcp": {}}, Cmd=["sh", "-c", SUPERVISOR])
        cls.tinyvm("image", "import", "--disk-size", "64M", layout, "service")
        cls.start_sandbox("--name", "box", image="service")

    def output(self, script, *options):
        return self.sh("box", script, *options).stdout.decode()

    def test_run_has_what_the_image_put_there_but_for_tinyvms_own(self):
        self.assertEqual(self.output("cd /run/link; stat -c '%u:%g %a' . seed; cat seed; echo 1 >pid; ls ../tinyvm/pause || true",
                                     "-u", "db"), "999:999 2770\n999:0 600\nseed\n")

    def test_users_and_groups_follow_dockers_rules(self):
        for options, ids in ([], "1001 0"), (["-u", "db"], "999 999 101"), (["-u", "db:7"], "999 7"):
            self.assertEqual(self.output("echo $(id -u) $(id -G)", *options), f"{ids}\n")
        self.sh("box", "touch /data/written")

    def test_it_has_its_host_name_its_volumes_and_low_ports(self):
        self.assertEqual(self.output("httpd -p 80 && test -d /var/lib/db && env | grep HOSTNAME"), "HOSTNAME=box\n")
        facts = json.loads(self.tinyvm("image", "inspect", "--json", "service").stdout)
        self.assertEqual([facts[key] for key in ("stop_signal", "volumes", "exposed_ports")],
                         ["SIGQUIT", ["/var/lib/db"], ["5432/tcp"]])

    def test_a_command_can_be_process_1_and_takes_its_children_with_it(self):
        self.assertEqual(self.output("sleep 4321 & echo $$ $(cat /proc/1/comm) >/dev/stdout; true", "--pid1"), "1 sh\n")
        self.sh("box", "! ps | grep 'sleep 432[1]'")
        self.assertEqual(self.output("cat /proc/1/comm"), "init\n")
        self.sh("box", "sleep 9999; true", "--pid1", "--timeout", "1s", status=124)

    def test_pid1_names_what_the_min_kernel_lacks(self):
        self.assert_refused(["run", *SMALL, "--kernel", "min", "--pid1", "service"], "--pid1", "namespaces")

    def test_a_stop_sends_the_images_own_signal_to_the_main_command_first(self):
        self.start_sandbox("--name", "ordered", image="service")
        self.assertEqual(self.spawn("attach", "ordered").stdout.readline(), b"ready\n")
        self.tinyvm("stop", "--grace", "10m", "ordered")
        self.assertEqual(self.tinyvm("cp", "ordered:/data/end", "/dev/stdout").stdout, b"in order\n")
