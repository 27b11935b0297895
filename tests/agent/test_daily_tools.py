"""The image's real tools, in a project: pushing, LFS, submodules and a watcher."""

import base64
import email
import subprocess
from pathlib import Path

from debian import DEBIAN, PATIENT, DebianCase
from harness import PATIENCE, SMALL
from mocks import web
from mocks.base import TcpMock
from mocks.resolver import addresses
from world import PROXY

TOKEN = "ghp_" + "Made0up" * 5 + "A"
RUN = ("run", *SMALL, "--mem", "1G", *PATIENT, "--workspace", "--git-identity", "--user", "agent")


class GitHandler(web.Handler):
    """git's own server, behind a password."""

    def serve(self):
        body = self.read_body()
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode():
            return self.whole(b"", 401, {"WWW-Authenticate": 'Basic realm="git"'})
        path, _, query = self.path.partition("?")
        env = {**self.server.env, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "ada", "PATH_INFO": path, "QUERY_STRING": query,
               "REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers["Content-Type"] or ""}
        head, _, answer = subprocess.check_output(["git", "http-backend"], input=body, env=env).partition(b"\r\n\r\n")
        self.whole(answer, headers=dict(email.message_from_bytes(head)))

    do_GET = do_POST = serve


class DailyTools(DebianCase):
    def setUp(self):
        super().setUp()
        self.project = self.make_repository(self._testMethodName)

    def agent(self, script, *options, **keywords):
        return self.tinyvm(*RUN, *options, DEBIAN, "--", "bash", "-ec", script, cwd=self.project, **keywords).stdout.decode()

    def test_git_pushes_with_a_token_that_the_guest_never_has(self):
        server = TcpMock(self.world.bind("world", PROXY, 443), GitHandler, self.world.certificate)
        server.env = {**self.env, "GIT_PROJECT_ROOT": self.scratch}
        self.world.resolver.names["other.test"] = addresses(PROXY)
        self.git("init -q --bare ../remote.git", self.project)
        self.git("remote add origin git@other.test:remote.git", self.project)
        seen = self.agent("git switch -qc work; git push -qu origin work; git rev-parse --abbrev-ref @{u}; echo $GITHUB_TOKEN",
                          "--allow", "other.test", "--secret", "GITHUB_TOKEN@other.test",
                          env={**self.env, "GITHUB_TOKEN": TOKEN, "SSL_CERT_FILE": self.world.ca}).split()
        self.assertEqual(self.git("log --format=%s work", Path(self.scratch, "remote.git")), "Begin\n")
        self.assertEqual([seen[0], seen[1][:4], len(seen[1])], ["origin/work", "ghp_", len(TOKEN)])
        self.assertNotEqual(seen[1], TOKEN)

    def test_an_lfs_file_is_committed_as_a_pointer_and_a_submodule_can_be_added(self):
        status = self.agent("""git lfs track '*.bin' >&2; head -c 99999 /dev/urandom >data.bin
                               git clone -q . /tmp/library; git -c protocol.file.allow=always submodule add -q /tmp/library
                               git add .; git commit -qm Data; git submodule update --init; git status -s""")
        self.assertEqual(status, "")
        self.assertIn("size 99999", self.git("show HEAD:data.bin", self.project))
        self.assertEqual([path.name for path in (self.project / ".git/hooks").iterdir() if path.suffix != ".sample"], [])

    def test_node_watch_runs_a_program_again_that_the_host_has_saved(self):
        program = self.project / "main.js"
        program.write_text("console.log('first')")
        node = self.spawn(*RUN, "--timeout", f"{PATIENCE}s", DEBIAN, "--", "node", "--watch", "main.js", cwd=self.project)
        for word, save in ("second", program), ("third", self.project / "draft"):
            self.assertTrue(any(b"Completed" in line for line in node.stdout))
            save.write_text(f"console.log('{word}')")
            save.rename(program)
            self.assertTrue(any(word.encode() in line for line in node.stdout))

    def test_the_usual_tools_are_there(self):
        self.agent("g++ --version; ssh -V; gh --version; jq --version; unzip -v; npm --version; node -e 'assert(process.release.lts)'")
