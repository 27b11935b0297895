"""Bundles of BusyBox, and tinyvm-runtime with a state directory for each class of tests."""
import copy
import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, PATIENCE, wait_until

RUNTIME = f"{BUILD}/bin/tinyvm-runtime"
APPLETS = """sh cat echo ls id stat sleep touch mkdir chown chmod grep hostname ip nc wget httpd stty tty true head mknod
             ln rm wc env su kill ps cp yes readlink mkfifo test""".split()
CAPABILITIES = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD", "CAP_SETUID", "CAP_SETGID"]
SPEC = {
    "ociVersion": "1.0.2",
    "root": {"path": "root"},
    "process": {"cwd": "/", "env": ["PATH=/bin"], "user": {"uid": 0, "gid": 0},
                "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], CAPABILITIES)},
    "mounts": [{"destination": "/proc", "type": "proc"}, {"destination": "/dev", "type": "tmpfs", "options": ["mode=755"]},
               {"destination": "/dev/pts", "type": "devpts", "options": ["newinstance", "ptmxmode=0666"]}],
    "linux": {"namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")],
              "resources": {"memory": {"limit": 64 << 20}}},
}


def fill_root(root):
    (root / "bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in APPLETS:
        (root / "bin" / applet).symlink_to("busybox")


def sh(script):
    return subprocess.check_output(["sh", "-ec", script], text=True, timeout=PATIENCE)


def bind(source, destination, *options):
    return {"destination": destination, "type": "bind", "source": str(source), "options": ["rbind", *options]}


def leftovers():
    """What a container could leave on the host, but for its state."""
    processes = sh("ps -eo stat=,comm= | awk '$1 !~ /Z/ && $2 ~ /^tinyvm-(run|kee|mon|fs)/ { print $2 }'").split()
    return processes + [line for line in Path("/proc/self/mounts").read_text().splitlines() if "/share" in line.split()[1]] + \
        [str(path) for path in Path("/sys/fs/cgroup").glob("tinyvm-*")]


class Bundles(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.scratch)
        cls.state = cls.scratch / "state"
        sh("mountpoint -q /var/cache || mount -t tmpfs cache /var/cache")

    def tearDown(self):
        for name in self.runtime("list", "-q").split():
            self.runtime("delete", "--force", name)
        self.assertEqual([*self.state.glob("[!.]*"), *self.state.glob(".tinyvm/sandboxes/*")], [])
        wait_until(lambda: not leftovers(), f"these to go: {leftovers()}")

    def argv(self, *args):
        return [RUNTIME, "--root", str(self.state), *map(str, args)]

    def runtime(self, *args, status=0, input=""):
        """Its stdout, or if it is to fail its stderr. A file takes them, since a container may keep them open."""
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            result = subprocess.run(self.argv(*args), input=input, text=True, stdout=out, stderr=err, timeout=PATIENCE)
            out.seek(0)
            err.seek(0)
            output, errors = out.read(), err.read()
        self.assertEqual(result.returncode, status, f"{args}\n{output}{errors}")
        return errors if status else output

    def bundle(self, script, changes=(), mounts=()):
        """`changes` has values by paths such as "process.cwd"."""
        bundle = Path(tempfile.mkdtemp(dir=self.scratch))
        fill_root(bundle / "root")
        spec = copy.deepcopy(SPEC)
        spec["process"]["args"] = ["sh", "-ec", script]
        spec["mounts"] += mounts
        for path, value in dict(changes).items():
            *parents, last = path.split(".")
            place = spec
            for parent in parents:
                place = place.setdefault(parent, {})
            place[last] = value
        (bundle / "config.json").write_text(json.dumps(spec))
        return bundle

    def run_script(self, script, changes=(), mounts=(), **options):
        return self.runtime("run", "-b", self.bundle(script, changes, mounts), "box", **options)

    def detach(self, name, script, changes=(), mounts=()):
        bundle = self.bundle(script, changes, mounts)
        self.runtime("run", "-d", "-b", bundle, name)
        return bundle

    def describe(self, name):
        return json.loads(self.runtime("state", name))

    def await_stop(self, name):
        wait_until(lambda: self.describe(name)["status"] == "stopped", f"{name} to stop")

    def inside(self, name, script, **options):
        return self.runtime("exec", name, "sh", "-ec", script, **options)

    def network(self):
        """As an engine makes one. This end has 192.0.2.1, and the container's 192.0.2.2."""
        name = f"tinyvm-test-{os.getpid()}"
        self.addCleanup(sh, f"ip link delete outer; ip netns delete {name}")
        sh(f"""ip netns add {name}; ip link add outer type veth peer name inner netns {name}
               ip address add 192.0.2.1/24 dev outer; ip address add 2001:db8::1/64 dev outer nodad; ip link set outer up
               ip -n {name} link set inner mtu 1400 up
               ip -n {name} address add 192.0.2.2/32 dev inner; ip -n {name} address add 2001:db8::2/64 dev inner
               ip -n {name} route add 192.0.2.1 dev inner; ip -n {name} route add default via 192.0.2.1""")
        namespaces = [{**each, "path": f"/run/netns/{name}"} if each["type"] == "network" else each for each in SPEC["linux"]["namespaces"]]
        return name, {"linux.namespaces": namespaces}
