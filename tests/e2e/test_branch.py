"""--branch: each agent has a private copy, and its work comes back as git objects."""

from harness import PATIENCE
from repository import RepositoryCase, survey, write


def outside_git(top):
    return {path: what for path, what in survey(top).items() if not path.startswith(".git/")}


class Branch(RepositoryCase):
    def branch(self, name, script, *options, **keywords):
        return self.agent(script, "--branch", "--name", name, *options, **keywords)

    def test_three_agents_work_at_once_and_each_is_pulled(self):
        self.host("echo uncommitted >>notes; echo new >untracked; git worktree add -q --detach ../second")
        before = outside_git(self.project)
        script = "git status -s; ls; grep -c virtiofs /proc/mounts || true; read name; echo $name >notes; git commit -qam $name"
        agents = [self.spawn(*self.agent_command(script, "--branch"), cwd=self.project) for _ in range(3)]
        for agent in agents:
            self.assertEqual([agent.stdout.readline().strip() for _ in range(7)],
                             [b"M notes", b"?? untracked", b"library", b"notes", b"src", b"untracked", b"0"])
        for agent, word in zip(agents, (b"one\n", b"two\n", b"three\n")):
            self.assertIn(b"tinyvm pull", agent.communicate(word, timeout=PATIENCE)[1])
        names = self.tinyvm("ls", "-q").stdout.decode().split()
        self.assertRegex(self.tinyvm("diff", "--stat", names[0]).stdout, rb"\Acommit \w{8} \w+\nM notes\nA untracked\n\Z")
        self.assertEqual(self.host("git branch --list 'tinyvm/*'"), "")
        self.assertEqual(self.tinyvm("pull", *names).stdout.decode().split(), [f"tinyvm/{name}" for name in names])
        self.assertCountEqual([self.host(f"git log --format=%an:%s tinyvm/{name}") for name in names],
                              [f"Ada:Uncommitted changes\nAda:{word}\nAda:Begin\n" for word in ("one", "two", "three")])
        self.assertEqual(outside_git(self.project), before)
        self.assert_sound()
        self.tinyvm("rm", *names)

    def test_rm_refuses_each_kind_of_work_until_it_is_pulled(self):
        self.host("echo uncommitted >>notes; git branch old")
        self.branch("idle", "git status")
        self.tinyvm("rm", "idle")
        works = {"echo edit >src/main.c": "tinyvm/busy\n",
                 "git switch -qc side; git commit -qm Side --allow-empty; git switch -q main":
                     "tinyvm/busy\ntinyvm/busy+side\n",
                 "echo change >library/code": "tinyvm/busy\ntinyvm/busy in the submodule library\n"}
        for script, pulled in works.items():
            self.branch("busy", script)
            self.assert_refused(["rm", "busy"], "not pulled", "tinyvm pull busy", "--force")
            self.assertEqual(self.tinyvm("pull", "busy").stdout.decode(), pulled)
        self.assertEqual(self.host("git show tinyvm/busy:src/main.c; git -C library show tinyvm/busy:code"),
                         "edit\nchange\n")
        self.host("git branch -qD tinyvm/busy")
        self.tinyvm("rm", "busy")
        self.branch("dropped", "git stash -q; echo more >notes; git stash -q")
        self.assert_refused(["rm", "dropped"], "not pulled")
        self.tinyvm("rm", "--force", "dropped")

    def test_forks_go_on_from_one_point(self):
        self.assertEqual(self.branch("base", "true", "-d").stderr, b"")
        self.sh("base", "git commit -qm Common --allow-empty")
        self.tinyvm("fork", "base", "left", "right")
        for name in "left", "right":
            self.sh(name, f"echo {name} >notes; git commit -qam {name}")
        self.tinyvm("pull", "left", "right")
        self.assertEqual(self.host("git log --format=%s tinyvm/left; git log -2 --format=%s tinyvm/right"),
                         "left\nCommon\nBegin\nright\nCommon\n")
        self.assertIn(b"-first\n+left\n", self.tinyvm("diff", "left").stdout)

    def test_a_pull_drops_no_commit_of_the_users_and_takes_no_malformed_object(self):
        self.branch("agent", "echo one >notes")
        self.tinyvm("pull", "agent")
        self.host("git switch -q tinyvm/agent")
        self.branch("agent", "git commit -qam One")
        self.assert_refused(["pull", "agent"], "tinyvm/agent")
        self.host("git commit -qm Mine --allow-empty; git switch -q main")
        self.assert_refused(["pull", "agent"], "has commits that the sandbox lacks", "rename it")
        self.host("git branch -m tinyvm/agent mine")
        self.branch("agent", r"""tree=$(printf '040000 tree %s\t.git' $(git rev-parse HEAD:src) | git mktree)
                                 git branch evil $(git commit-tree -m Evil $tree)""")
        self.assert_refused(["pull", "agent"], "is refused", "hasDotgit")
        self.assertEqual(self.host("git branch --list 'tinyvm/*'"), "")
        self.assert_sound()

    def test_what_the_project_hides_is_neither_copied_nor_taken_for_deleted(self):
        write(self.project / ".env", "secret\n")
        self.agent("true", "--hide", ".env", "--hide", "src")
        self.assertEqual(self.branch("agent", "ls -A; echo edit >notes").stdout.split(),
                         b".git .gitignore .gitmodules .vscode library notes".split())
        self.tinyvm("pull", "agent")
        self.assertEqual(self.host("git diff --name-status main tinyvm/agent"), "M\tnotes\n")

    def test_a_linked_worktree_becomes_a_repository_of_its_own(self):
        self.host("git worktree add -q ../linked; echo staged >../linked/notes; git -C ../linked add notes")
        result = self.branch("agent", "git branch --show-current; git commit -qm Linked", cwd=self.project.parent / "linked")
        self.assertEqual(result.stdout, b"linked\n")
        self.tinyvm("pull", "agent")
        self.assertEqual(self.host("git show tinyvm/agent:notes"), "staged\n")

    def test_what_cannot_be_copied_or_mixed_is_refused(self):
        def assert_refused(*phrases, options=("--branch",), **keywords):
            self.assert_refused(self.agent_command("true", *options), *phrases, **{"cwd": self.project, **keywords})

        self.branch("copy", "true")
        assert_refused("has a private copy", "add --branch", options=("--name", "copy"))
        self.assert_refused(["undo", "copy"], "private copy")
        self.host("rm -rf .git")
        assert_refused("is not in one", "git init")
        self.host("git init -q")
        assert_refused("needs a commit")
        self.assertEqual(self.tinyvm("ls", "-q").stdout, b"copy\n")
