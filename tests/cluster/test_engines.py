"""Podman, Docker and containerd, each with tinyvm-runtime."""
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import PATIENCE, SOURCE, Terminal, wait_until

sys.path.append(f"{SOURCE}/tests/runtime")
from bundles import RUNTIME, leftovers, sh  # noqa: E402

IMAGE = "localhost/box:1"
SERVER = "trap 'echo stopped >/v/end; exit 3' TERM; httpd -f -p 80 -h /v & wait"
WORK = tempfile.mkdtemp()


def setUpModule():
    subprocess.run(["bash", "-ec", f"work={WORK}; . {SOURCE}/tests/cluster/private_host.sh; {SOURCE}/tests/cluster/image.sh $work/box.tar"], check=True)


def succeeds(script):
    return subprocess.run(["sh", "-c", script], capture_output=True, timeout=PATIENCE).returncode == 0


def fetch(address):
    return sh(f"curl --noproxy '*' -sS --retry 30 --retry-delay 1 --retry-all-errors http://{address}/page 2>/dev/null")


class Engine(unittest.TestCase):
    @classmethod
    def start_daemon(cls, command, check):
        with open(f"{WORK}/{cls.__name__}.log", "w") as log:
            cls.daemon = subprocess.Popen(command.split(), stdout=log, stderr=log)
        cls.addClassCleanup(cls.daemon.wait)
        cls.addClassCleanup(cls.daemon.terminate)
        wait_until(lambda: cls.daemon.poll() is not None or succeeds(check), "the engine")
        assert cls.daemon.poll() is None, Path(log.name).read_text()[-3000:]

    def setUp(self):
        self.volume = Path(tempfile.mkdtemp())
        (self.volume / "page").write_text("served\n")

    def tearDown(self):
        wait_until(lambda: not leftovers(), f"these to go: {leftovers()}")

    def check_terminal(self, command):
        terminal = Terminal(31, 97)
        self.addCleanup(terminal.close)
        process = terminal.start(command.split())
        terminal.expect(b"# ")
        terminal.type(b"grep -c virtiofs /proc/mounts | sed s/^[1-9].*/in-a-vm/; stty size; exit 5\n")
        terminal.expect(b"in-a-vm\r")
        terminal.expect(b"31 97")
        terminal.finish()
        self.assertEqual(process.wait(PATIENCE), 5)


class LikeDocker:
    def test_a_terminal(self):
        self.check_terminal(f"{self.engine} run {self.options} --rm -it {IMAGE} sh")

    def test_a_volume_a_port_exec_pause_and_stop(self):
        engine = self.engine
        sh(f'{engine} run {self.options} -d --name web -m 100m -v {self.volume}:/v -p 127.0.0.1:8080:80 {IMAGE} sh -c "{SERVER}"')
        self.addCleanup(sh, f"{engine} rm -f web")
        self.assertEqual(fetch("127.0.0.1:8080"), "served\n")
        self.assertEqual(sh(f"echo typed | {engine} exec -i -u 5 web sh -c 'id -u; cat; grep Seccomp: /proc/self/status'"), "5\ntyped\nSeccomp:\t2\n")
        self.check_terminal(f"{engine} exec -it web sh")
        sh(f"{engine} pause web; {engine} unpause web; {engine} stop -t {PATIENCE} web")
        self.assertEqual((sh(f"{engine} wait web"), (self.volume / "end").read_text()), ("3\n", "stopped\n"))

    def test_a_missing_program_and_a_killed_monitor_have_their_statuses(self):
        self.assertEqual(sh(f"{self.engine} run {self.options} --rm {IMAGE} missing 2>/dev/null || echo $?"), "127\n")
        sh(f"{self.engine} run {self.options} -d --name doomed {IMAGE}")
        self.addCleanup(sh, f"{self.engine} rm -f doomed")
        pid = sh(f"{self.engine} inspect -f '{{{{.State.Pid}}}}' doomed").strip()
        group = Path("/sys/fs/cgroup" + Path(f"/proc/{pid}/cgroup").read_text().strip()[3:])
        os.kill(int(sh("pgrep -r RSD --cgroup /" + str(group.relative_to("/sys/fs/cgroup")) + " -x tinyvm-monitor")), signal.SIGKILL)
        self.assertEqual(sh(f"{self.engine} wait doomed"), "137\n")


class Podman(LikeDocker, Engine):
    engine = f"podman --runtime {RUNTIME} --cgroup-manager cgroupfs --events-backend file"
    options = ""

    @classmethod
    def setUpClass(cls):
        sh(f"{cls.engine} load -qi {WORK}/box.tar")


class Systemd(Engine):
    def test_the_vm_is_in_the_scope_that_the_engine_names(self):
        group = Path("/sys/fs/cgroup/systemd-test")
        sh(f"echo +cpu +memory +pids >{group.parent}/cgroup.subtree_control; mkdir {group}")
        host = subprocess.Popen([*"unshare --pid --fork --mount-proc --kill-child sh -ec".split(),
                                 f"echo 0 >{group}/cgroup.procs; exec unshare --cgroup {SOURCE}/tests/cluster/systemd.sh"])
        self.addCleanup(host.wait)
        self.addCleanup(host.kill)
        inside = f"nsenter --all -t $(pgrep -P {host.pid})"
        wait_until(lambda: succeeds(f"{inside} busctl status org.freedesktop.systemd1"), "systemd")
        podman = f"{inside} podman --runtime {RUNTIME} --cgroup-manager systemd --events-backend file" \
            f" --root {WORK}/store --runroot {WORK}/run --tmpdir {WORK}/tmp"
        name = sh(f"{podman} load -qi {WORK}/box.tar >/dev/null; {podman} run -d --log-driver k8s-file --network none --cpus 0.5 --cpu-shares 512 -m 100m {IMAGE}").strip()
        scope = group / f"machine.slice/libpod-{name}.scope"
        self.assertIn("tinyvm-monitor", sh(f"ps -o comm= $(cat {scope}/container/cgroup.procs)"))
        # It then writes a unit's settings anew.
        sh(f"{inside} systemctl daemon-reload")
        self.assertEqual(sh(f"cat {scope}/cpu.weight {scope}/container/cpu.max"), "20\n50000 100000\n")
        self.assertEqual(sh(f"{podman} exec {name} echo in; {podman} rm -f -t 0 {name} >/dev/null"), "in\n")
        wait_until(lambda: not scope.exists(), "the scope to go")


class Docker(LikeDocker, Engine):
    engine = "docker"
    options = "--runtime tinyvm"

    @classmethod
    def setUpClass(cls):
        cls.start_daemon(f"dockerd --add-runtime tinyvm={RUNTIME}", "docker info")
        sh(f"docker load -qi {WORK}/box.tar")

    def test_containers_on_a_network_of_the_users_find_each_other_by_name(self):
        run = "docker run --runtime tinyvm -m 64m --network own"
        sh(f'docker network create own; {run} -d --name named -v {self.volume}:/v {IMAGE} sh -c "{SERVER}"')
        self.assertEqual(sh(f"{run} --rm {IMAGE} sh -c 'until wget -qO- http://named/page; do sleep 1; done'"), "served\n")
        sh("docker rm -f named")

    def test_the_hosts_network_is_refused(self):
        self.assertIn("the host's network", sh(f"! docker run --runtime tinyvm --rm --network host {IMAGE} true 2>&1"))


class Containerd(Engine):
    run_image = f"ctr run --runc-binary {RUNTIME}"

    @classmethod
    def setUpClass(cls):
        cls.start_daemon("containerd", "test -e /run/containerd/containerd.sock && ctr version")
        sh(f"ctr image import {WORK}/box.tar")

    def test_a_terminal(self):
        self.check_terminal(f"{self.run_image} --rm -t {IMAGE} shell sh")

    def test_a_volume_a_port_exec_and_stop_across_a_killed_engine(self):
        sh("""ip netns add web; ip link add outer type veth peer name eth0 netns web
              ip address add 192.0.2.1/24 dev outer; ip link set outer up
              ip -n web address add 192.0.2.2/24 dev eth0; ip -n web link set eth0 up""")
        self.addCleanup(sh, "ip netns delete web")
        sh(f'{self.run_image} -d --null-io --with-ns network:/run/netns/web --mount type=bind,src={self.volume},dst=/v,options=rbind {IMAGE} web sh -c "{SERVER}"')
        self.assertEqual(fetch("192.0.2.2"), "served\n")
        self.daemon.kill()
        self.daemon.wait()
        self.start_daemon("containerd", "ctr task ls | grep RUNNING")
        self.assertEqual(sh("ctr task exec --exec-id one web cat /v/page </dev/null"), "served\n")
        sh("ctr task kill web")
        wait_until(lambda: "STOPPED" in sh("ctr task ls"), "it to stop")
        self.assertIn("exit code 3", sh("ctr task rm web 2>&1; ctr container rm web"))
