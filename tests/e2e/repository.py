"""A test case with a git repository for each test, and a guest image that has this machine's git."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import SMALL, Case

WRAPPER = """#!/bin/sh
export GIT_EXEC_PATH=/opt/git/core GIT_TEMPLATE_DIR=/opt/git/templates
exec /opt/git/{loader} --library-path /opt/git /opt/git/git "$@"
"""


def write(path, text, mode=0o644):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(mode)


def survey(top):
    """Every path's mode, and its bytes or its target."""
    paths = [Path(folder, name) for folder, *names in os.walk(top) for name in sum(names, [])]
    return {str(path.relative_to(top)): (path.lstat().st_mode, os.readlink(path) if path.is_symlink()
                                         else path.is_file() and path.read_bytes()) for path in paths}


@functools.cache
def git_image():
    class Maker(Case):
        pass

    Maker.setUpClass()
    tree, image = Path(Maker.scratch, "tree"), f"{tempfile.mkdtemp()}/git.img"
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", shutil.which("git")], text=True))
    loader = next(Path(path).name for path in libraries if Path(path).name.startswith("ld-"))
    write(tree / "usr/bin/git", WRAPPER.format(loader=loader), 0o755)
    write(tree / "opt/git/templates/hooks/pre-commit.sample", "")
    for path in shutil.which("git"), *libraries:
        shutil.copy(path, tree / "opt/git")
    Maker.run_guest("true", "--name", "maker", *SMALL)
    Maker.tinyvm("cp", f"{tree}/.", "maker:/")
    Maker.tinyvm("image", "export", "maker", image)
    Maker.doClassCleanups()
    return image


class RepositoryCase(Case):
    """The repository has a submodule, a tracked .vscode, and an ignored directory."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.image = git_image()
        write(f"{cls.env['HOME']}/.gitconfig", "[user]\nname = Ada\nemail = ada@example.invalid\n"
              "[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n")
        cls.project = Path(cls.scratch, "library")
        write(cls.project / "code", "library\n")
        cls.host("git init -q; git add .; git commit -qm Library")
        cls.project = cls.original = Path(cls.scratch, "original")
        for name, text in {"notes": "first\n", "src/main.c": "int main;\n", ".vscode/settings.json": "{}\n",
                           ".gitignore": "/build\n", "build/database": "rows\n"}.items():
            write(cls.project / name, text)
        cls.host("git init -q; git submodule add -q ../library; git add .; git commit -qm Begin")

    def setUp(self):
        self.project = type(self).project = Path(self.scratch, self._testMethodName[-40:])
        shutil.copytree(self.original, self.project, symlinks=True)
        self.addCleanup(self.remove_sandboxes)

    @classmethod
    def host(cls, script):
        return subprocess.check_output(["sh", "-ec", script], cwd=cls.project, env=cls.env, text=True)

    def here(self, *args, **keywords):
        return self.tinyvm(*args, **{"cwd": self.project, **keywords})

    def agent_command(self, script, *options):
        return ("run", *self.shape, "--per-project", "--workspace", "--git-identity", "--user", "user", "--net",
                "none", *options, self.image, "--", "sh", "-ec", script)

    def agent(self, script, *options, **keywords):
        """Runs a script as an agent's profile would."""
        return self.here(*self.agent_command(script, *options), **keywords)

    def assert_sound(self):
        self.assertEqual(self.host("git fsck --no-dangling --no-progress 2>&1"), "")
