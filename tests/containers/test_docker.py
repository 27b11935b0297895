"""Debian's dockerd runs on the containers kernel, and its containers are bound as the sandbox is."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import TINYVM
from oci import directory, entry, symlink, tar
from world import FIRST, SECOND, NetworkCase, get, read_all

DEBIAN = os.environ["TINYVM_TEST_DEBIAN"]
ROOT = tar(directory("bin"), entry("bin/busybox", Path(shutil.which("busybox")).read_bytes(), mode=0o755),
           symlink("bin/sh", "busybox"), entry("www/index.html", b"from a container\n"))


class Docker(NetworkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox("--kernel", "containers", "--mem", "1G", "--allow", "api.test", image=DEBIAN)
        # dockerd gives a containerd of its own only seconds to start, and an emulated host needs more.
        cls.start_daemon("containerd", b"successfully booted")
        cls.start_daemon("dockerd", b"API listen on")
        cls.docker("import", "-", "small", input=ROOT)

    @classmethod
    def start_daemon(cls, program, ready):
        """It follows the log, since polling would take an emulated host's one CPU from the daemon."""
        session = cls.tinyvm("exec", "-d", cls.name, "--", program).stdout.strip()
        lines = []
        with subprocess.Popen([TINYVM, "logs", "-f", cls.name, session], env=cls.env, stdout=subprocess.PIPE) as log:
            for line in log.stdout:
                lines.append(line)
                if ready in line or b"] = " in line:
                    break
            log.kill()
        assert ready in lines[-1], b"".join(lines[-30:]).decode()
        print(f"     {program} is up", flush=True)

    @classmethod
    def docker(cls, *args, **options):
        return cls.tinyvm("exec", cls.name, "--", "docker", *args, **options).stdout.decode()

    def test_it_uses_overlay2_and_cgroup_v2(self):
        self.assertEqual(self.docker("info", "-f", "{{.Driver}} {{.CgroupVersion}}"), "overlay2 2\n")
        self.assertEqual(self.docker("run", "--rm", "-m64m", "--cpus=0.5", "--pids-limit=50", "-w/sys/fs/cgroup",
                                     "small", "sh", "-c", "cat memory.max cpu.max pids.max"),
                         "67108864\n50000 100000\n50\n")

    def test_a_containers_published_port_is_reached_from_the_host_and_over_the_bridge(self):
        self.docker("run", "-d", "--name=web", "-p8080:80", "small", "busybox", "httpd", "-fh", "/www")
        port = int(self.tinyvm("port", self.name, "8080").stdout.rpartition(b":")[2].strip(b"/\n"))
        with self.world.connect("host", "127.0.0.1", port) as stream:
            stream.sendall(get("web"))
            self.assertRegex(read_all(stream), rb"(?s)200 OK.*from a container\n\Z")
        self.assertEqual(self.docker("run", "--rm", "--link=web", "small", "busybox", "wget", "-qO-", "http://web/"),
                         "from a container\n")
        self.assertEqual(self.docker("exec", "web", "busybox", "ls", "/www"), "index.html\n")

    def test_the_allow_list_binds_even_a_privileged_container(self):
        script = "".join(f"wget -qO- http://{host}/ || echo failed;"
                         for host in ("api.test", "second.test", SECOND, FIRST))
        for options in [], ["--privileged", "--net=host"]:
            self.assertEqual(self.docker("run", "--rm", "-eRES_OPTIONS=timeout:30", *options, "small", "sh", "-c", script),
                             "hello from api.test\n" + "failed\n" * 3)
        self.assert_untouched(self.world.second)
        self.assert_logged("allow api.test:80", "deny second.test")
