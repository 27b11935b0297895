"""What tests of importing share: ways to look into an image, and to see that a refusal left nothing."""

import json
import os
import stat
import subprocess
import tempfile

from harness import Case
from oci import Layout

SMALL_DISK = ("--disk-size", "64M")


def read_tree(top):
    """Each path's permissions, and its content or target."""
    tree = {}
    for parent, folders, files in os.walk(top):
        for path in (f"{parent}/{name}" for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            else:
                content = os.readlink(path) if stat.S_ISLNK(mode) else None
            tree[os.path.relpath(path, top)] = oct(mode & 0o777), content
    tree.pop("lost+found", None)
    return tree


class ImageCase(Case):
    def new_path(self):
        return f"{tempfile.mkdtemp(dir=self.scratch)}/new"

    def layout(self):
        return Layout(self.new_path())

    def facts(self, image):
        return json.loads(self.tinyvm("image", "inspect", "--json", image).stdout)

    def checked(self, name):
        """The path of an image in which e2fsck finds nothing to mend."""
        path = self.facts(name)["path"]
        result = subprocess.run(["e2fsck", "-fn", path], capture_output=True, text=True)
        self.assertEqual((result.returncode, result.stdout.count("? no")), (0, 0), result.stdout)
        return path

    def imported(self, source, *options, **keywords):
        """The source is a path, or an archive's bytes."""
        source = self.make_file("source", source) if isinstance(source, bytes) else source
        result = self.tinyvm("image", "import", "-q", *SMALL_DISK, *options, source, "made", **keywords)
        self.assertEqual((result.stdout, result.stderr), (b"made\n", b""))
        return self.checked("made")

    def debugfs(self, image, request):
        return subprocess.run(["debugfs", "-R", request, image], capture_output=True, check=True).stdout

    def tree(self, image):
        os.mkdir(top := self.new_path())
        self.debugfs(image, f"rdump / {top}")
        return read_tree(top)

    def contents(self, image):
        """Of everything but directories."""
        return {path: content for path, (_, content) in self.tree(image).items() if content is not None}

    def stored(self):
        folder = f"{self.home}/images"
        return sorted(os.listdir(folder)) if os.path.exists(folder) else []

    def assert_not_imported(self, source, *phrases, options=(), verb="import", **keywords):
        before = self.stored()
        source = self.make_file("source", source) if isinstance(source, bytes) else source
        self.assert_refused(["image", verb, "-q", *SMALL_DISK, *options, source, "refused"], *phrases, **keywords)
        self.assertEqual(self.stored(), before)
