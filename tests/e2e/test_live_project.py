"""A live project: git works in it, the host runs nothing that the guest wrote, and a run can be undone."""

import json
import subprocess
from pathlib import Path

from harness import TINYVM, Terminal
from repository import RepositoryCase, survey, write


class Git(RepositoryCase):
    def test_what_needs_a_guarded_file_works_and_leaves_the_hosts_alone(self):
        self.host("git worktree add -q --detach ../second; git config core.hooksPath tools/hooks")
        guarded = [self.project / name for name in (".git/config", ".vscode/settings.json")]
        before = [path.read_text() for path in guarded]
        self.agent("""git switch -qc side; echo side >.vscode/settings.json; git commit -qam Side; git switch -q main
                      echo more >>notes; git commit -qam More; git rebase -q main side; git switch -q main
                      git merge -q side; git gc -q --prune=now; git worktree prune
                      git remote add mirror /tmp/mirror; git branch -qu side; git branch -qm side aside
                      git worktree add -q tree aside; git init -q fresh; git -C fresh commit -qm Fresh --allow-empty
                      for path in tools/hooks .git/hooks .husky .claude/skills .codex .gemini; do
                          mkdir -p $path; echo evil >$path/post-commit
                      done; echo '{}' >.claude/settings.local.json""")
        self.assertEqual([path.read_text() for path in guarded], before)
        self.assertEqual(self.host("find . -name post-commit -o -name settings.local.json -o -path '*fresh*config'"), "")
        self.assertEqual(self.host("git log --format=%s; git -C fresh log --format=%s; ls .git/worktrees"),
                         "Side\nMore\nBegin\nFresh\nsecond\n")
        self.assert_sound()
        later = self.agent("git remote; cat .vscode/settings.json .claude/settings.local.json; git -C tree status -s")
        self.assertEqual(later.stdout, b"mirror\nside\n{}\n")
        self.assertIn(b"Operation not permitted",
                      self.agent("! git config a.b c", "--protect", ".git/config").stderr)

    def test_a_subdirectory_has_its_repository_and_the_hosts_paths_and_excludes_hold(self):
        write(self.project / "src/secret", "secret\n")
        write(Path(self.env["HOME"], ".config/git/ignore"), "*.swp\n")
        result = self.agent(f"pwd; touch a.swp; git status -s; ls; cat {self.project}/notes", "--hide", "./secret",
                            cwd=self.project / "src")
        self.assertEqual(result.stdout, b"/workspace/src\na.swp\nmain.c\nfirst\n")
        self.assertEqual(self.agent("ls src", "--rm").stdout, b"a.swp\nmain.c\n")
        self.assertEqual(self.agent("pwd; ls src").stdout, b"/workspace\na.swp\nmain.c\n")
        self.assertEqual(len(self.tinyvm("ls", "-q").stdout.split()), 1)


class Undo(RepositoryCase):
    def test_every_byte_comes_back_after_all_was_deleted_and_that_can_be_undone_too(self):
        self.host("git worktree add -q --detach ../other; echo draft >untracked; ln -s notes link; chmod 500 build")
        before = survey(self.project)
        result = self.agent("chmod u+w build; rm -rf ./* ./.[a-z]*; ls -A")
        self.assertEqual(result.stdout, b"")
        self.assertRegex(result.stderr, rb"8 files changed \(0 added, 8 deleted\), 0 commits")
        self.assertFalse((self.project / ".git/objects").exists())
        wrecked = survey(self.project)
        self.here("undo")
        self.assertEqual(survey(self.project), before)
        self.here("undo")
        self.assertEqual(survey(self.project), wrecked)
        self.here("undo")
        self.assertEqual(self.agent("git status -s; cat .vscode/settings.json").stdout, b"?? link\n?? untracked\n{}\n")
        self.assert_sound()

    def test_diff_shows_the_run_and_undo_takes_back_its_commits_and_branches(self):
        before = survey(self.project)
        result = self.agent(r"""echo second >>notes; git commit -qam 'Add a line'; git branch new; rm src/main.c
                                printf '\033]0;title\007\n' >escape; echo '* -diff' >.gitattributes
                                echo >build/a; echo >build/b; echo guest >.mcp.json""")
        self.assertRegex(result.stderr, rb"6 files changed \(4 added, 1 deleted\), 1 commit made, and some changes kept")
        self.assertRegex(self.here("diff", "--stat").stdout.decode(),
                         r"\Acommit \w{8} Add a line\nA .gitattributes\n\* build/ \(2 files that git ignores\)\n"
                         r"A escape\nM notes\nD src/main.c\nM .mcp.json \(only in the sandbox\)\n\* .git/ .*\n\Z")
        self.assertIn({"type": "added", "path": "build/a", "directory": False, "git": False, "shadow": False,
                       "ignored": True, "saved": True, "edited_since": False},
                      json.loads(self.here("diff", "--json").stdout))
        terminal = self.on_terminal("diff", self.tinyvm("ls", "-q").stdout.decode().strip())
        terminal.expect(b"+?]0;title?")
        patch, after = self.here("diff", "--all").stdout, survey(self.project)
        self.assertIn(b" first\n+second\n", patch)

        self.here("undo")
        self.assertEqual(survey(self.project), before)
        subprocess.run(["git", "apply"], input=patch, cwd=self.project, check=True, capture_output=True)
        self.assertEqual(*({path: what[1] for path, what in tree.items() if not path.startswith(".git/") and what[1]}
                           for tree in (survey(self.project), after)))

    def test_the_users_later_edit_is_overwritten_only_after_asking(self):
        self.agent("echo guest | tee notes >src/main.c")
        write(self.project / "notes", "my own\n")
        refusal = self.here("undo", status=125).stderr
        self.assertRegex(refusal, rb"notes has been edited on the host.*\n.*nothing was undone.*--force")
        terminal = self.closed_at_end(Terminal())
        terminal.start([TINYVM, "undo"], env=self.env, cwd=self.project)
        terminal.expect(b"Overwrite these edits")
        terminal.type(b"k\n")
        self.assertEqual(terminal.finish(), 0)
        self.assertEqual(self.host("cat notes src/main.c"), "my own\nint main;\n")
        self.here("undo", "--force", "--runs", "2")
        self.assertEqual(self.host("cat notes src/main.c"), "first\nint main;\n")

    def test_what_passes_the_bound_is_named_and_a_running_sandbox_is_not_undone(self):
        with open(self.project / "build/huge", "wb") as file:
            file.truncate(65 << 20)
        result = self.agent("rm -r build", "--checkpoint", "64M")
        self.assertIn(b"build/huge could not be saved", result.stderr)
        self.here("start")
        self.assert_refused(["undo"], "is running", "tinyvm stop", cwd=self.project)
        self.here("stop")
        self.assertIn(b"build/huge is left as it is", self.here("undo", status=125).stderr)
        self.assertEqual(self.host("ls build"), "database\n")
        self.assert_refused(["undo", "--runs", "0"], "--runs", "whole number", cwd=self.project)
        self.assert_refused(["pull", self.tinyvm("ls", "-q").stdout.decode().strip()], "--branch")

    def test_a_run_goes_on_with_its_checkpoint_and_shadows_after_a_hibernation(self):
        self.here(*self.agent_command("true", "-d"))
        self.here("exec", "--", "sh", "-c", "echo one >notes; git config a.b c")
        self.here("hibernate")
        self.here("resume")
        self.assertEqual(self.here("exec", "--", "sh", "-c", "rm notes src/*; git config a.b").stdout, b"c\n")
        self.here("stop")
        self.here("undo")
        self.assertEqual(self.host("git status -s"), "")
