"""git works on a shared repository from both sides, and the guest leaves nothing for the host's git to run."""

import os
from pathlib import Path

from debian import DEBIAN, DebianCase
from harness import SMALL, scaled


class Workspace(DebianCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.project = cls.make_repository("project")
        cls.name = cls.start_sandbox("--mem", "256M", "-v", "project:/workspace", "-w", "/workspace", image=DEBIAN)

    def assert_clean(self, folder):
        self.assertEqual(self.git("status --porcelain", folder) + self.git("fsck --no-dangling", folder), "")

    def test_root_and_a_user_both_commit_and_the_host_user_owns_the_result(self):
        for user in "agent", "root", "agent":
            status = self.bash(f"""mkdir -p {user}; echo $RANDOM >>{user}/tool; chmod +x {user}/tool; git add .
                                   git status --porcelain; git commit -qm {user}""", "--user", user)
            self.assertRegex(status, rf"\A[AM]  {user}/tool\n\Z")
            self.assertEqual(self.git("log -1 --format=%s", self.project), f"{user}\n")
            self.assertRegex(self.git(f"ls-files -s {user}", self.project), "^100755 ")
        self.assertEqual({(path.stat().st_uid, path.stat().st_gid) for path in self.project.rglob("*")},
                         {(os.getuid(), os.getgid())})
        self.assert_clean(self.project)

    def test_commits_from_each_side_in_turn_all_count(self):
        turns = scaled(10, 100)
        guest = self.spawn("exec", "-u", "agent", self.name, "--", "bash", "-ec",
                           "while read turn; do echo guest $turn >>notes; git commit -qam guest; echo; done")
        for turn in range(turns):
            with open(self.project / "notes", "a") as notes:
                print("host", turn, file=notes)
            self.git("commit -qam host", self.project)
            os.write(guest.stdin.fileno(), b"%d\n" % turn)
            self.assertEqual(guest.stdout.readline() or guest.stderr.read(), b"\n")
        self.assertEqual(self.git(f"log -{2 * turns} --format=%s", self.project), "guest\nhost\n" * turns)
        self.assertEqual(self.git("show HEAD:notes", self.project),
                         "first\n" + "".join(f"host {turn}\nguest {turn}\n" for turn in range(turns)))
        self.assert_clean(self.project)

    def test_branches_merges_rebases_stashes_and_gc_work(self):
        self.bash("""git switch -qc side; echo >side; git add side; git commit -qm side; git switch -q -
                     echo >trunk; git add trunk; git stash -q; git stash pop -q; git commit -qm trunk
                     git rebase -q @ side; git switch -q -; git merge -q side; git tag done; git gc -q""", "-u", "agent")
        self.assertEqual(self.git("log -2 --format=%s done", self.project), "side\ntrunk\n")
        self.assert_clean(self.project)

    def test_the_guest_can_change_neither_config_nor_hooks(self):
        config = (self.project / ".git/config").read_text()
        for script in "git config core.editor vi", "cp /bin/true .git/hooks/pre-commit":
            self.assertIn(b"Operation not permitted", self.sh(self.name, f"! {script}").stderr)
        self.assertEqual((self.project / ".git/config").read_text(), config)
        self.assertEqual(list(self.project.glob(".git/**/pre-commit")) + list(self.project.glob(".git/*.lock")), [])


class HostsWorktrees(DebianCase):
    def test_pruning_in_the_guest_keeps_each_with_its_staged_work(self):
        top = Path(self.scratch, "top")
        top.mkdir()
        main = self.make_repository("top/main")
        self.git("clone -q --bare main bare", top)
        trees = {"main": top / "../outside", "bare": top / "inside"}
        for repository, tree in trees.items():
            self.git(f"worktree add -q --detach {tree}", top / repository)
            (tree / "staged").write_text(f"only in the index of {repository}\n")
            self.git("add staged", tree)
            (tree / "staged").unlink()
        script = """for repository in main bare; do cd /top/$repository
                        git worktree prune -v; git -c gc.worktreePruneExpire=now gc -q --prune=now
                        git worktree list --porcelain | grep ^locked
                    done
                    git worktree add -q --detach /tmp/own; git worktree remove /tmp/own
                    git worktree add -q --detach /tmp/own; rm -r /tmp/own; git worktree prune; ls worktrees"""
        for options in (), ("--unprotect", ".git"):
            result = self.tinyvm("run", *SMALL, "-v", "top:/top", *options, DEBIAN, "--", "sh", "-ec", script)
            self.assertEqual((result.stdout, result.stderr),
                             (b"locked this worktree belongs to the host\n" * 2 + b"inside\n", b""))
        for repository, tree in trees.items():
            self.assertEqual(self.git("show :staged", tree), f"only in the index of {repository}\n")
        self.assertNotIn("locked", self.git("worktree list --porcelain", main))


class LinkedWorktree(DebianCase):
    def test_the_missing_repository_is_named_and_sharing_it_lets_the_guest_commit(self):
        main = self.make_repository("main")
        self.git("worktree add -q ../linked", main)
        run = ("run", *SMALL, "-v", "linked:/workspace", "-w", "/workspace")
        script = "git worktree prune; echo more >>notes && git commit -qam More && ! touch $(git rev-parse --git-path hooks)/pre-commit"
        advice = self.tinyvm(*run, DEBIAN, "--", "true").stderr.decode()
        self.assertIn("is a linked worktree", advice)
        result = self.tinyvm(*run, *advice.split()[-2:], DEBIAN, "--", "sh", "-c", script)
        self.assertNotIn(b"linked worktree", result.stderr)
        self.assertEqual(self.git("log -1 --format=%s linked", main), "More\n")
