"""Development tools find a normal Linux in the Debian image, as a user who is not root."""

from pathlib import Path

from debian import DEBIAN, ROOMY, DebianCase

# It ends only when the watcher, the worker and the child have all been heard from.
JAVASCRIPT = """
const fs = require("fs"), {Worker} = require("worker_threads"), {execFile} = require("child_process");
const folder = fs.mkdtempSync("/tmp/watched");
Promise.all([
    new Promise(done => {
        const watcher = fs.watch(folder, (event, name) => { watcher.close(); done(name); });
        fs.writeFileSync(folder + "/watcher", "");
    }),
    new Promise(done => new Worker("require('worker_threads').parentPort.postMessage('worker')", {eval: true})
        .on("message", done)),
    new Promise(done => execFile("printf", ["child"], (error, output) => done(output))),
]).then(words => console.log(words.join(" ")));
"""

PYTHON = """
import multiprocessing, os, pty
with multiprocessing.Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))
pid, terminal = pty.fork()
if not pid:
    os.execvp("sh", ["sh", "-c", "printf tty >/dev/tty; read line"])
print(os.read(terminal, 3).decode())
"""


class Tools(DebianCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.name = cls.start_sandbox(*ROOMY, "--cpus", "2", image=DEBIAN)

    def test_the_standard_streams_have_paths_with_and_without_a_terminal(self):
        script = "cat <(echo in) >/dev/stdout; echo err >/dev/stderr"
        result = self.tinyvm("exec", self.name, "--", "bash", "-ec", script)
        self.assertEqual((result.stdout, result.stderr), (b"in\n", b"err\n"))
        terminal = self.on_terminal("exec", self.name, "--", "bash", "-ec", script + "; echo tty >/dev/tty")
        terminal.expect(b"in\r\nerr\r\ntty\r\n")
        self.assertEqual(terminal.finish(), 0)

    def test_temporary_folders_are_open_to_all(self):
        self.assertEqual(self.bash("stat -c %a /tmp /dev/shm"), "1777\n1777\n")

    def test_python_has_a_process_pool_and_a_terminal(self):
        self.assertEqual(self.run_program("python3", PYTHON), "[1, 2]\ntty\n")

    def test_the_user_has_a_home_a_name_and_sudo(self):
        result = self.sh(self.name, "echo $HOME $USER $PWD $(sudo id -u)")
        self.assertEqual((result.stdout, result.stderr), (b"/home/agent agent /home/agent 0\n", b""))
        terminal = self.on_terminal("exec", "-w", "/tmp", self.name, "--", "sh", "-c", "echo $TERM $PWD")
        terminal.expect(b"xterm /tmp\r\n")

    def test_programs_are_found_by_name(self):
        self.bash("mkdir -p .local/bin own; ln -s /bin/echo .local/bin/mine; ln -s /bin/echo own/given;"
                  "sudo ln -s /bin/echo /usr/local/bin/shared")
        for program, *options in ["mine"], ["shared"], ["given", "-e", "PATH=/home/agent/own"]:
            self.assertEqual(self.tinyvm("exec", *options, self.name, "--", program, "found").stdout, b"found\n")

    def test_the_guest_has_the_hosts_vector_features(self):
        def features(cpuinfo):
            return set(cpuinfo.split()) & {"sse4_2", "popcnt", "xsave", "avx", "avx2"}

        self.assertEqual(features(self.bash("cat /proc/cpuinfo")), features(Path("/proc/cpuinfo").read_text()))

    def test_claude_tells_its_version(self):
        self.assertRegex(self.bash("claude --version"), r"\A[\d.]+ \(Claude Code\)\n\Z")

    def test_claude_runs_in_a_clone(self):
        self.tinyvm("snapshot", "create", self.name, "tools")
        clone = self.tinyvm("run", "--from", "tools", "--", "claude", "--version")
        self.assertIn(b"(Claude Code)", clone.stdout)

    def test_node_has_a_watcher_a_worker_and_a_child(self):
        self.assertEqual(self.run_program("node", JAVASCRIPT), "watcher worker child\n")

    def test_bun_has_a_watcher_a_worker_and_a_child(self):
        self.assertEqual(self.bash("cat >test.js; bun test.js", input=JAVASCRIPT.encode()),
                         "watcher worker child\n")

    def test_gcc_builds_a_program_and_git_commits_it(self):
        self.assertEqual(self.bash("""git init -q project; cd project
                                      echo 'int main(void) { return 42; }' >answer.c
                                      make -s answer; ./answer || echo $?
                                      git add .; git commit -qm first; git log --format=%s"""), "42\nfirst\n")

    def test_a_user_can_make_namespaces(self):
        self.assertEqual(self.bash("unshare -Urmnpf --mount-proc sh -c 'echo $(id -u) $$'"), "0 1\n")
