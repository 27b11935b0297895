"""One container: its life, its process, its files and its network."""
import json
import os
import signal
import socket
import struct
import subprocess
import termios
import fcntl
from pathlib import Path

from bundles import CAPABILITIES, SPEC, Bundles, bind, sh
from harness import PATIENCE, is_alive, wait_until


class Life(Bundles):
    def test_it_is_created_started_paused_signalled_and_deleted_with_its_hooks(self):
        log = self.scratch / "hooks"
        hooks = {kind: [{"path": "/bin/sh", "args": ["sh", "-c", f"echo {kind} $(jq -r .status) $A >>{log}"], "env": ["A=a"]}]
                 for kind in ("prestart", "poststart", "poststop")}
        for kind in "poststart", "poststop":
            hooks[kind].insert(0, {"path": "/bin/false"})
        bundle = self.bundle("trap 'exit 9' USR1; touch /began; while :; do sleep 1; done", {"hooks": hooks})
        self.runtime("create", "-b", bundle, "--pid-file", bundle / "pid", "box")
        state = self.describe("box")
        self.assertEqual((state["status"], state["pid"], state["bundle"]), ("created", int((bundle / "pid").read_text()), str(bundle)))
        self.assertIn("exists", self.runtime("create", "-b", bundle, "box", status=1))
        self.assertEqual(self.inside("box", "ls /bin/sh /began 2>/dev/null || true"), "/bin/sh\n")
        self.runtime("start", "box")
        wait_until((bundle / "root/began").exists, "it to begin")
        self.assertIn("running", self.runtime("start", "box", status=1))
        self.assertIn("--force", self.runtime("delete", "box", status=1))
        self.assertRegex(self.runtime("ps", "box"), r"\APID .*\n.* sh -ec trap")
        self.assertEqual(json.loads(self.runtime("ps", "--format", "json", "box")), [state["pid"]])
        self.assertCountEqual(sh("ps -o comm= $(cat /sys/fs/cgroup/tinyvm-box/cgroup.procs)").split(),
                              ["tinyvm-runtime", "tinyvm-keeper", "tinyvm-monitor", "tinyvm-fs"])
        self.runtime("pause", "box")
        self.assertRegex(self.runtime("list"), r"\nbox +\d+ +paused ")
        self.assertIn("paused", self.inside("box", "true", status=1))
        self.runtime("resume", "box")
        self.runtime("kill", "box", "USR1")
        self.await_stop("box")
        self.assertIn("container not running", self.runtime("kill", "box", status=1))
        self.runtime("delete", "box")
        self.assertEqual(log.read_text(), "prestart creating a\npoststart running a\npoststop stopped a\n")
        self.assertIn("does not exist", self.runtime("state", "box", status=1))

    def test_stdio_and_the_status_are_the_processes(self):
        text = "line\n" * 100000
        self.assertEqual(self.run_script("cat", input=text), text)
        self.assertEqual(self.run_script("echo $$ >/dev/stderr; exit 7", {"process.user.uid": 5}, status=7), "1\n")

    def test_a_terminal_goes_to_the_console_socket_and_follows_its_size(self):
        with socket.socket(socket.AF_UNIX) as console:
            console.bind(str(self.scratch / "console"))
            console.listen()
            bundle = self.bundle("tty; while read line; do stty size; done", {"process.terminal": True})
            self.runtime("run", "-d", "-b", bundle, "--console-socket", self.scratch / "console", "box")
            with console.accept()[0] as connection:
                [master] = socket.recv_fds(connection, 100, 1)[1]
        with open(master, "r+b", buffering=0) as terminal:
            self.assertEqual(terminal.readline(), b"/dev/pts/0\r\n")
            fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
            terminal.write(b"a\n")
            self.assertEqual([terminal.readline(), terminal.readline()], [b"a\r\n", b"31 97\r\n"])
            terminal.write(b"\4")
            self.await_stop("box")

    def test_whatever_is_killed_the_status_is_true_and_nothing_stays(self):
        namespace, changes = self.network()
        for victim in "tinyvm-runtime", "tinyvm-keeper", "tinyvm-monitor", "tinyvm-fs":
            self.detach("box", "sleep 1d", changes)
            pids = Path("/sys/fs/cgroup/tinyvm-box/cgroup.procs").read_text().split()
            [pid] = [pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == f"{victim}\n"]
            self.assertIn("tinyvm0", sh(f"ip -n {namespace} link"))
            os.kill(int(pid), signal.SIGKILL)
            self.await_stop("box")
            wait_until(lambda: not any(is_alive(int(each)) for each in pids), f"the rest to follow {victim}")
            self.runtime("delete", "box")
            self.assertNotRegex(sh(f"ip -n {namespace} link; tc -n {namespace} qdisc"), "tinyvm0|ingress")

    def test_a_create_that_is_killed_leaves_a_stopped_container(self):
        hooks = {"prestart": [{"path": "/bin/sh", "args": ["sh", "-c", "kill -KILL $PPID"]}]}
        self.runtime("create", "-b", self.bundle("true", {"hooks": hooks}), "box", status=-signal.SIGKILL)
        self.await_stop("box")

    def test_after_a_restart_of_the_host_another_process_with_its_pid_is_left_alone(self):
        self.detach("box", "sleep 1d")
        self.runtime("kill", "box", "KILL")
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
            path = self.state / "box/state.json"
            path.write_text(json.dumps({**json.loads(path.read_text()), "pid": other.pid}))
            self.assertEqual(self.describe("box")["status"], "stopped")
            self.runtime("delete", "--force", "box")
            other.stdin.close()
            self.assertEqual(other.wait(PATIENCE), 0)


class Refusals(Bundles):
    def test_what_is_wrong_or_cannot_be_honoured_is_named(self):
        namespaces = SPEC["linux"]["namespaces"]
        for path, value, words in [
            ("process.args", [], "process.args"), ("process.args", [1], "process.args[] must be a string"),
            ("process.cwd", "here", "absolute"), ("process.env", ["A"], "NAME=VALUE"), ("process.user.uid", 1 << 32, "out of range"),
            ("process.terminal", True, "--console-socket"), ("process.apparmorProfile", "strict", "process.apparmorProfile"),
            ("process.rlimits", [{"type": "RLIMIT_FUN"}], "RLIMIT_FUN"), ("process.capabilities.ambient", ["CAP_FUN"], "CAP_FUN"),
            ("linux.devices", [{"path": "/dev/fuse"}], "linux.devices"), ("linux.resources.blockIO.weight", 10, "linux.resources.blockIO"),
            ("linux.namespaces", namespaces[1:], "lacks pid"), ("linux.namespaces", [*namespaces, {"type": "user"}], "user"),
            ("linux.seccomp.defaultAction", "SCMP_ACT_NOTIFY", "SCMP_ACT_NOTIFY"), ("linux.cgroupsPath", "/../x", "cgroupsPath"),
            ("hooks.startContainer", [{"path": "/bin/true"}], "hooks.startContainer"), ("hooks.prestart", [{"path": "/bin/false"}], "hooks.prestart"),
            ("hooks.prestart", [{"path": "/bin/sleep", "args": ["sleep", "1d"], "timeout": 1}], "timed out"),
            ("root.path", "nowhere", "nowhere"), ("mounts", [bind("/dev/null", "/null")], "/dev/null"), ("mounts", [bind("/tmp", "/tmp", "rshared")], "rshared"),
            ("mounts", {}, "must be an array"), ("ociVersion", "2.0.0", "ociVersion"),
            ("process.args", ["missing"], "executable file not found in $PATH"), ("linux.sysctl", {"net.none": "1"}, "net/none"),
        ]:
            with self.subTest(path=path, value=value):
                self.assertIn(words, self.runtime("create", "-b", self.bundle("true", {path: value}), "box", status=1))
                self.assertEqual(self.runtime("list", "-q"), "")

    def test_a_garbled_bundle_or_id_is_told_to_the_engines_log(self):
        bundle = self.bundle("true")
        self.assertIn("is none", self.runtime("create", "-b", bundle, "../box", status=1))
        for text in "", '{"ociVersion": "1.0.2", "process', "[]", '{"a": "\\':
            (bundle / "config.json").write_text(text)
            self.runtime("--log", bundle / "log", "--log-format", "json", "create", "-b", bundle, "box", status=1)
            entry = json.loads((bundle / "log").read_text().splitlines()[-1])
            self.assertEqual(entry["level"], "error")
            self.assertIn("config.json", entry["msg"])
        self.assertNotIn("startContainer", json.loads(self.runtime("features"))["hooks"])


class Process(Bundles):
    def test_it_has_its_user_rights_limits_and_names_and_so_has_an_exec(self):
        script = "id; umask; pwd; echo $HOME $A; hostname; ulimit -n; ulimit -Hc; grep -E 'CapEff|NoNew' /proc/self/status; cat /proc/sys/net/core/somaxconn"
        bundle = self.detach("box", f"({script}) >/dev/told; sleep 1d", {
            "process.user": {"uid": 12, "gid": 34, "additionalGids": [56], "umask": 0o27}, "process.cwd": "/new/place",
            "process.env": ["PATH=/bin", "A=a b"], "hostname": "named", "process.noNewPrivileges": True,
            "process.capabilities": dict.fromkeys(["bounding", "effective", "permitted", "inheritable", "ambient"], CAPABILITIES[:2]),
            "process.rlimits": [{"type": "RLIMIT_NOFILE", "soft": 99, "hard": 100}, {"type": "RLIMIT_CORE", "soft": 0, "hard": 2**64 - 1}],
            "linux.sysctl": {"net.core.somaxconn": "77"}})
        wanted = "uid=12 gid=34 groups=56\n0027\n/new/place\n/ a b\nnamed\n99\nunlimited\nCapEff:\t0000000000000003\nNoNewPrivs:\t1\n77\n"
        self.assertEqual(self.inside("box", script), wanted)
        wait_until(lambda: self.inside("box", "cat /dev/told") == wanted, "the first process to have the same")
        (bundle / "exec.json").write_text(json.dumps({"args": ["/bin/sh", "-c", "id -u >&2; exit 3"], "cwd": "/", "user": {"uid": 7}}))
        self.assertEqual(self.runtime("exec", "-p", bundle / "exec.json", "box", status=3), "7\n")

    def test_seccomp_pids_and_memory_are_limited(self):
        seccomp = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat", "unheard_of"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28}]}
        self.assertIn("No space", self.run_script("mkdir /a", {"linux.seccomp": seccomp}, status=1))
        self.assertIn("can't fork", self.run_script("sleep 9 & sleep 9 & sleep 9 & wait", {"linux.resources.pids.limit": 3}, status=2))
        self.assertTrue(64 << 10 < int(self.run_script("grep MemAvailable /proc/meminfo").split()[1]) < 128 << 10)
        self.assertTrue([*Path("/var/cache/tinyvm-runtime").glob("112M-*")])
        self.assertEqual(self.run_script("echo small", {"linux.resources.memory.limit": 6 << 20}), "small\n")


class Files(Bundles):
    def test_owners_modes_and_attributes_are_true_both_ways(self):
        volume = self.scratch / "owned"
        sh(f"install -d -o 5 -g 6 -m 2777 {volume}; install -o 7 -g 8 -m 600 /dev/null {volume}/private")
        bundle = self.bundle("""stat -c '%u %g %a' /v/private
            touch /v/given; chown 9:10 /v/given; chmod 4755 /v/given
            touch /v/program; chmod 4777 /v/program
            su other -c '! cat /v/private 2>/dev/null && mkdir /v/made && ln -s a /v/link && echo >>/v/program &&
                /able/grep CapEff /proc/self/status'""", mounts=[bind(volume, "/v", "ro", "rw", "exec")])
        sh(f"cd {bundle}/root; mkdir etc able; echo other:x:20:21::/:/bin/sh >etc/passwd; cp bin/busybox able/grep")
        os.setxattr(bundle / "root/able/grep", "security.capability", struct.pack("<5I", 0x2000001, 1 << 5, 0, 0, 0))
        self.assertEqual(self.runtime("run", "-b", bundle, "box"), "7 8 600\nCapEff:\t0000000000000020\n")
        self.assertEqual(sh(f"cd {volume}; stat -c '%u %g %a' given made link program"), "9 10 4755\n20 6 2755\n20 6 777\n0 6 777\n")

    def test_read_only_masked_and_single_files(self):
        (self.scratch / "one").write_text("one\n")
        (self.scratch / "many").mkdir()
        bundle = self.bundle("""cat /etc/link; echo two >>/etc/link; touch /scratch/a
            for place in /a /many/a /guarded/a; do touch $place 2>&1 || true; done
            grep -q '^named /scratch tmpfs' /proc/mounts; wc -c </secret; mknod /scratch/disk b 254 0; ! head -c1 /scratch/disk 2>&1""",
                             {"root.readonly": True, "linux.maskedPaths": ["/secret", "/absent"], "linux.readonlyPaths": ["/guarded"]},
                             [bind(self.scratch / "one", "/etc/link"), bind(self.scratch / "many", "/many", "ro"),
                              {"destination": "/scratch", "type": "tmpfs", "source": "named"}, {"destination": "/guarded", "type": "tmpfs"}])
        sh(f"cd {bundle}/root; mkdir etc; ln -s ../run/deep/file etc/link; echo hidden >secret")
        self.assertRegex(self.runtime("run", "-b", bundle, "box"), r"\Aone\n(.*Read-only file system\n){3}0\n.*Permission denied\n\Z")
        self.assertEqual((self.scratch / "one").read_text(), "one\ntwo\n")

    def test_the_host_keeps_the_guests_root_out_of_what_is_read_only(self):
        (self.scratch / "fixed").mkdir()
        (self.scratch / "open").mkdir()
        self.detach("box", "sleep 1d", {"root.readonly": True}, [bind(self.scratch / "fixed", "/fixed", "ro"), bind(self.scratch / "open", "/open")])
        script = "for place in /mnt /mnt/*; do touch $place/new 2>/dev/null; done; find /mnt -name new | wc -l"
        self.assertEqual(sh(f"export TINYVM_HOME={self.state}/.tinyvm; cd $TINYVM_HOME/sandboxes; "
                            f"$TINYVM_TEST_BUILD/bin/tinyvm exec * -- sh -c '{script}'"), "1\n")
        self.assertEqual(os.listdir(self.scratch / "open"), ["new"])


class Network(Bundles):
    def test_it_has_the_namespaces_device_addresses_and_routes(self):
        _, changes = self.network()
        self.detach("box", "echo served >/page; httpd -f -p 80 -h /", changes)
        self.assertRegex(self.inside("box", "ip link show inner; ip route"), r"mtu 1400(.|\n)*default via 192.0.2.1 dev inner")
        for address in "192.0.2.2", "[2001:db8::2]":
            self.assertEqual(sh(f"curl --noproxy '*' -sS --retry 20 --retry-all-errors 'http://{address}/page'"), "served\n")
        self.assertIn("another VM", self.runtime("create", "-b", self.bundle("true", changes), "second", status=1))
        self.assertEqual(sh("curl --noproxy '*' -sS http://192.0.2.2/page"), "served\n")

    def test_a_subnet_that_lies_behind_the_gateway_stays_there(self):
        name, changes = self.network()
        sh(f"ip -n {name} address add 192.0.2.3/24 dev inner; ip -n {name} route replace 192.0.2.0/24 via 192.0.2.1")
        self.detach("box", "sleep 1d", changes)
        self.assertEqual(self.inside("box", "ip route"), sh(f"ip netns exec {name} busybox ip route"))
