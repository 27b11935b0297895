"""Profiles: a command's name brings a sandbox that is fit for it, one for each project."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, IMAGE, PATIENCE, SMALL
from mocks.resolver import addresses
from repository import write
from world import FIRST, NO_NAME, NetworkCase, get

KEY = "made-up-key-0123456789"
LEAN = (*SMALL, "--cpus", "1", "--profile", "claude")
# It stands in for the agent.
CLAUDE = """#!/bin/sh
echo $PWD $(id -u) $(nproc) $GIT_AUTHOR_NAME $GIT_COMMITTER_EMAIL $npm_config_registry | tee made ~/login
echo $ANTHROPIC_API_KEY
netprobe fetch npm.test 8080 1 1 <request | tail -n 1
netprobe tcp second.test 80 2>&1
"""


class ProfileCase(NetworkCase):
    """The host has made-up mirrors, and each test a project of its own."""

    def setUp(self):
        super().setUp()
        self.user, self.project = Path(self.env["HOME"]), Path(self.scratch, self._testMethodName)
        self.project.mkdir()
        self.addCleanup(self.user.mkdir)
        self.addCleanup(shutil.rmtree, self.user)
        self.addCleanup(self.remove_sandboxes)
        write(self.user / ".npmrc", "registry = http://me:password@npm.test:8080/\n")
        write(self.user / ".config/pip/pip.conf", "[global]\nindex-url = https://pip.test/simple\n")


class Shipped(ProfileCase):
    def run_lean(self, script, *options, **keywords):
        return self.run_guest(script, *LEAN, *options, cwd=self.project, **keywords)

    def test_a_command_called_claude_gets_the_project_its_mirrors_and_a_sandbox_that_is_kept(self):
        write(self.user / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.invalid\n")
        write(self.project / "claude", CLAUDE, 0o755)
        (self.project / "request").write_bytes(get("npm.test"))
        self.world.resolver.names["npm.test"] = addresses(FIRST)
        first = self.tinyvm("run", "--boot-timeout", f"{PATIENCE}s", IMAGE, "--", "./claude", status=1,
                            cwd=self.project, env={**self.env, "ANTHROPIC_API_KEY": KEY})
        summary, placeholder, *network = first.stdout.decode().splitlines()
        self.assertEqual(summary, "/workspace 1000 2 Ada ada@example.invalid http://npm.test:8080/")
        self.assertEqual((self.project / "made").read_text(), summary + "\n")
        self.assertNotIn(placeholder, ("", KEY))
        self.assertEqual(network, ["hello from npm.test", NO_NAME])
        name = self.tinyvm("ls", "-q").stdout.decode().strip()
        self.assertRegex(first.stderr.decode(), rf"\Atinyvm: profile claude: sandbox {name}, .*ANTHROPIC_API_KEY.*\n"
                                                r"tinyvm: 1 file changed \(1 added.*\n"
                                                rf"tinyvm: .* tinyvm allow {name} second.test\n\Z")
        self.assertEqual(self.inspect(name)["settings"]["mem"], "4G")

        second = self.run_lean("cat ~/login; echo ${ANTHROPIC_API_KEY-unset} $npm_config_registry")
        self.assertEqual(second.stdout.decode(), f"{summary}\nunset http://npm.test:8080/\n")
        self.assertIn(b"kept, and now differs in --cpus, --mem, --secret", second.stderr)
        self.assertIn(b"network: none", self.run_lean("test ! -e ~/login", "--rm", "--net", "none").stderr)
        self.assertEqual(self.tinyvm("ls", "-q").stdout.decode().split(), [name])

    def test_a_second_run_joins_or_names_what_differs_and_outlives_the_first(self):
        def start(script):
            client = self.spawn("run", *LEAN, IMAGE, "--", "sh", "-c", f"echo $$; {script}", cwd=self.project)
            return client, int(client.stdout.readline())

        first, first_shell = start("read _")
        self.assert_refused(["run", *LEAN, "--hide", ".env", IMAGE], "is running", "differs in --hide", "--rm",
                            cwd=self.project)
        self.assert_refused(["run", *LEAN, "busybox"], "differs in its image", cwd=self.project)
        second, _ = start(f"while test -e /proc/{first_shell}; do sleep 0.2; done; echo orphaned; cat")
        first.kill()
        self.assertEqual(second.stdout.readline(), b"orphaned\n")
        self.assertEqual(self.inspect(self.tinyvm("ls", "-q").stdout.strip())["state"], "running")
        output, remarks = second.communicate(b"alone\n", timeout=PATIENCE)
        self.assertEqual((second.returncode, output), (0, b"alone\n"), remarks)
        self.assertIn(b"(joined)", remarks)
        self.tinyvm("wait", self.tinyvm("ls", "-q").stdout.strip(), status=None)

    def test_later_runs_keep_what_was_hidden_allowed_and_published_and_add_to_a_running_sandbox(self):
        write(self.project / ".env", "secret\n")
        for name in "first", "second":
            self.world.resolver.names[f"{name}.test"] = addresses(FIRST)
            (self.project / name).write_bytes(get(f"{name}.test"))
        script = "cat .env; for name in first second; do netprobe fetch $name.test 80 1 1 <$name | grep hello; done; true"
        self.run_lean("true", "--hide", ".env", "--allow", "first.test", "-p", "4100:80")

        holder = self.spawn("run", *LEAN, IMAGE, "--", "sh", "-c", f"{script}; echo done; read _", cwd=self.project)
        self.assertEqual([holder.stdout.readline(), holder.stdout.readline()], [b"hello from first.test\n", b"done\n"])
        name = self.tinyvm("ls", "-q").stdout.strip()
        both = b"hello from first.test\nhello from second.test\n"
        ports = ["http://127.0.0.1:4100 -> 80", "http://127.0.0.1:4101 -> 81"]
        joined = self.run_lean(script, "--allow", "second.test", "-p", "4101:81")
        self.assertEqual(joined.stdout, both)
        self.assertIn(ports[1].encode(), joined.stderr)
        self.assertIn(b"(joined)", self.run_lean("true").stderr)
        self.assertEqual(self.inspect(name)["ports"], ports)
        holder.communicate(b"\n", timeout=PATIENCE)

        self.tinyvm("deny", name, "first.test")
        again = self.run_lean(script)
        self.assertEqual(again.stdout, b"hello from second.test\n")
        self.assertIn(ports[1].encode(), again.stderr)
        afresh = self.run_lean(script, "--forget", "--allow", "first.test")
        self.assertEqual(afresh.stdout, b"secret\n" + both)
        self.assertNotIn(b"127.0.0.1", afresh.stderr)

    def test_its_directory_stands_for_a_sandboxs_name_until_the_directory_is_gone(self):
        here = {"cwd": self.project}
        self.assert_refused(["stop"], "too few arguments", **here)
        self.assert_refused(["stop", "."], "no sandbox of its own", **here)
        name = self.tinyvm("run", "-d", *LEAN, IMAGE, **here).stdout.decode().strip()
        self.assertEqual(self.tinyvm("exec", "--", "hostname", **here).stdout.decode().strip(), name)
        self.tinyvm("allow", ".", "later.test", **here)
        self.assertIn("later.test", self.inspect(name)["rules"])
        self.assertTrue(self.tinyvm("ls").stdout.decode().endswith(f"  {self.project}\n"))
        self.assert_refused(["rm", "--force"], "too few arguments", **here)
        self.assert_refused(["stop", "."], "no sandbox of its own")
        self.tinyvm("stop", **here)

        self.run_guest("true", *SMALL, "--per-project", **here)
        self.assert_refused(["logs"], "more than one sandbox", name, **here)
        self.assertEqual(self.tinyvm("prune").stderr, b"")
        self.project.rmdir()
        self.assertRegex(self.tinyvm("prune").stderr.decode(), rf"\Atinyvm: [^\n]* is gone; `tinyvm rm {name}`[^\n]*\n\Z")
        self.assertEqual(self.inspect(name)["project"], str(self.project))

    def test_a_gateways_key_is_for_the_gateway_alone(self):
        env = {**self.env, "ANTHROPIC_BASE_URL": "https://gateway.test/v", "ANTHROPIC_AUTH_TOKEN": KEY}
        url, token = self.run_lean("echo $ANTHROPIC_BASE_URL $ANTHROPIC_AUTH_TOKEN", env=env).stdout.decode().split()
        facts = self.inspect(self.tinyvm("ls", "-q").stdout.strip())
        self.assertEqual((url, facts["settings"]["secret"]),
                         (env["ANTHROPIC_BASE_URL"], ["ANTHROPIC_AUTH_TOKEN@gateway.test:443"]))
        self.assertNotEqual(token, KEY)
        self.assertIn("gateway.test:443", facts["rules"])

    def test_a_program_that_names_the_profile_gets_the_sandbox_that_the_command_gets(self):
        write(self.user / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.invalid\n")
        script = "id; pwd; grep workspace /proc/mounts; env | grep -v -e KEY -e HOSTNAME | sort; echo ${#ANTHROPIC_API_KEY}"
        where = {"cwd": self.project, "env": {**self.env, "ANTHROPIC_API_KEY": KEY}}
        pairs = [word.removeprefix("--") for word in LEAN]

        def sandbox_of(output):
            (name,) = self.tinyvm("ls", "-q").stdout.split()
            facts = self.inspect(name)
            self.tinyvm("rm", name)
            return output.decode(), name, facts["settings"], facts["rules"]

        by_command = sandbox_of(self.run_guest(script, *LEAN, **where).stdout)
        by_program = sandbox_of(subprocess.check_output([f"{BUILD}/tests/host/embed_run", script, "image", IMAGE, *pairs],
                                                        preexec_fn=self.world.enter, timeout=PATIENCE, **where))
        self.assertEqual(by_program, by_command)
        for text in "/workspace", "GIT_AUTHOR_NAME=Ada", "npm_config_registry=http://npm.test:8080/":
            self.assertIn(text, by_program[0])
        self.assertIn("api.anthropic.com", by_program[3])

    def test_the_root_and_the_home_directory_are_not_shared(self):
        for folder in "/", self.user, self.user.parent:
            self.assert_refused(["run", IMAGE, "--", "claude"], "home directory", "project's directory", cwd=folder)


class Own(ProfileCase):
    def test_the_users_profile_beats_the_shipped_one_until_it_is_turned_off(self):
        write(self.user / ".config/tinyvm/profiles/claude.ini", "[sandbox]\nenv = A=profile\nenv = B=profile\n")
        write(self.project / "claude", "#!/bin/sh\necho $A $B\n", 0o755)
        run = ("run", *SMALL, "-v", f"{self.project}:/p", "-e", "B=option")
        chosen = self.tinyvm(*run, IMAGE, "--", "/p/claude")
        self.assertEqual(chosen.stdout, b"profile option\n")
        self.assertRegex(chosen.stderr, rb"\Atinyvm: profile claude: [^\n]*network: public[^\n]*\n\Z")
        plain = self.tinyvm(*run, "--profile", "none", IMAGE, "--", "/p/claude")
        self.assertEqual((plain.stdout, plain.stderr), (b"option\n", b""))

    def test_a_missing_or_misspelt_profile_stops_the_start(self):
        write(self.user / ".config/tinyvm/profiles/agent.ini", "[sandbox]\nalow = api.test\n")
        self.assert_refused(["run", IMAGE, "--", "agent"], "agent.ini", "alow", "'allow'")
        self.assert_refused(["run", "--profile", "absent", IMAGE], "no profile 'absent'", "absent.ini")


class Mirrors(ProfileCase):
    def setUp(self):
        super().setUp()
        self.tools = self.project / "tools"
        for program in "npm", "pip3":
            write(self.tools / "bin" / program, f"#!/bin/sh\necho >{self.project}/started\n", 0o755)

    def assert_finds(self, allowed, variables, **env):
        lines = subprocess.check_output(
            f"{BUILD}/libexec/tinyvm/host-mirrors", text=True, cwd=self.project, preexec_fn=self.world.enter,
            env={**self.env, "PATH": f"{self.tools}/bin:{os.environ['PATH']}", **env}).splitlines()
        self.assertCountEqual(lines, [f"added-allow {rule}" for rule in allowed.split()] +
                              [f"added-env {name}={value}" for name, value in variables.items()])
        self.assertFalse((self.project / "started").exists())

    def test_settings_files_name_the_mirrors_and_their_logins_stay_behind(self):
        apt = self.world.folder / "etc/apt"
        self.addCleanup(shutil.rmtree, apt)
        write(apt / "sources.list", "# deb http://old.test/ a b\ndeb [arch=amd64 trusted=yes] http://me:pw@apt.test a b")
        write(apt / "sources.list.d/a.sources", "URIs: https://off.test\nEnabled: no\n\n"
              "Types: deb\nURIs: https://one.test/debian mirror+file:/etc/apt/list\n")
        write(apt / "list", "https://listed.test/debian\tpriority:1\n")
        write(self.user / ".npmrc", '//npm.test/:_authToken=token\r\n@corp:registry=https://scope.test/\r\n'
              'registry="https://me:pw@npm.test/all/"\r\n')
        write(self.user / ".config/pip/pip.conf", "[global]\nindex-url = https://beaten.test/\ntrusted-host = pip.test\n"
              "extra-index-url =\n  https://extra.test/a\n  http://localhost:3141/\n"
              "[install]\nindex_url: http://me:pw@pip.test:3141/simple\n")
        write(self.project / ".npmrc", "registry=https://guests-choice.test/\n")
        self.world.resolver.names["pip.test"] = addresses("192.168.77.2")
        self.assert_finds("apt.test:80 one.test:443 listed.test:443 scope.test:443 npm.test:443 extra.test:443 "
                          "pip.test:3141 192.168.77.2:3141",
                          {"npm_config_registry": "https://npm.test/all/", "PIP_TRUSTED_HOST": "pip.test",
                           "PIP_INDEX_URL": "http://pip.test:3141/simple",
                           "PIP_EXTRA_INDEX_URL": "https://extra.test/a"})

    def test_the_environment_beats_the_files(self):
        variables = {"npm_config_registry": "https://a.test/", "PIP_INDEX_URL": "https://b.test/"}
        self.assert_finds("a.test:443 b.test:443", variables, **variables)

    def test_the_images_own_hosts_are_allowed_and_no_later_guests(self):
        urls = "echo https://me:pw@own.test/all; echo http://own.test:81; echo https://10.0.0.1; echo 'https://*.test'"
        self.run_guest(f"printf '#!/bin/sh\n%s' \"{urls}\" >/bin/npm; chmod +x /bin/npm", "--name", "maker")
        self.tinyvm("image", "export", "maker", image := f"{self.project}.img")
        for script in "echo 'echo https://chosen.test' >/bin/npm", "true":
            self.run_guest(script, "--per-project", "--allow", "@packages", image=image, cwd=self.project)
        facts = json.loads(self.tinyvm("inspect", "--json", cwd=self.project).stdout)
        self.assertCountEqual(facts["rules"], ["own.test:443", "own.test:81"])
        self.assertIn("own.test:443", self.inspect(self.start_sandbox("--allow-mirrors", image=image))["rules"])

    def test_a_list_stands_for_its_rules(self):
        write(self.user / ".config/tinyvm/lists/work", "\ufeff# Ours\r\n one.test  # the first\r\n\r\n*.two.test:22")
        name = self.start_sandbox("--allow", "@work")
        self.tinyvm("allow", name, "@github")
        self.assertLess({"one.test", "*.two.test:22", "github.com"}, set(self.inspect(name)["rules"]))
        self.tinyvm("deny", name, "@github")
        self.assertEqual(self.inspect(name)["rules"], ["one.test", "*.two.test:22"])
        write(self.user / ".config/tinyvm/lists/work", "one.test\nhttps://two.test/\n")
        self.assert_refused(["run", "--allow", "@work", IMAGE], "lists/work:2")
        self.assert_refused(["run", "--allow", "@absent", IMAGE], "no list @absent")
