"""Layers apply as the OCI specification says. tests/e2e/test_images.py compares owners and attributes."""

import os
import random
import subprocess

from case import ImageCase, read_tree
from harness import scaled
from oci import directory, entry, hard_link, symlink, tar

OPAQUE = ".wh..wh..opq"


def random_layer(rng, folder=""):
    """Few names, so that layers often meet. As in a real one, a directory comes before what is in it."""
    entries = [entry(folder + OPAQUE)] if folder and rng.random() < 0.2 else []
    for name in rng.sample("abcde", rng.randint(1, 4)):
        path, chance = folder + name, rng.random()
        if chance < 0.45 and folder.count("/") < 3:
            entries += [directory(path, rng.choice([0o700, 0o755])), *random_layer(rng, path + "/")]
        elif chance < 0.7:
            data = b"".join(rng.choice([bytes, rng.randbytes])(rng.randrange(9000)) for _ in range(rng.randrange(9)))
            entries.append(entry(path, data, mode=rng.choice([0o600, 0o644, 0o755])))
            if rng.random() < 0.4:
                link = hard_link(path + "2", path)
                link[0].mode = entries[-1][0].mode
                entries.append(link)
        elif chance < 0.8:
            entries.append(symlink(path, "t" * rng.choice([1, 59, 60, 61, 300])))
        else:
            entries.append(entry(f"{folder}.wh.{name}"))
    return entries


class Layers(ImageCase):
    def applied(self, *layers):
        return self.imported(self.layout().add([tar(*layer) for layer in layers]))

    def test_random_layers_give_the_tree_that_umoci_unpacks(self):
        for seed in range(scaled(25, 2000)):
            rng = random.Random(seed)
            layout = self.layout().add([tar(*random_layer(rng)) for _ in range(rng.randint(2, 6))])
            subprocess.run(["umoci", "raw", "unpack", "--rootless", "--image", layout, theirs := self.new_path()],
                           check=True, capture_output=True)
            self.assertTrue(self.tree(self.imported(layout)) == read_tree(theirs), f"seed {seed}")

    def test_whiteouts_hide_only_lower_layers_wherever_they_stand(self):
        lower = [entry("d/old"), entry("d/sub/old"), entry("file", b"old")]
        upper = [entry("d/sub/new"), entry(f"d/{OPAQUE}"), entry("file", b"new"), entry(".wh.file"),
                 entry(".wh.never"), entry("nowhere/.wh.never")]
        self.assertEqual(self.contents(self.applied(lower, upper)), {"d/sub/new": b"", "file": b"new"})

    def test_a_hard_link_outlives_its_first_name(self):
        image = self.applied([entry("a", b"first"), hard_link("b", "a")], [hard_link("c", "/b"), entry("a", b"new")],
                             [entry(".wh.b"), hard_link("c", "c")])
        self.assertEqual(self.contents(image), {"a": b"new", "c": b"first"})

    def test_links_lead_where_they_would_in_the_guest_and_never_to_the_host(self):
        os.mkdir(outside := self.new_path())
        image = self.applied([symlink("up", "../../.."), symlink("out", outside), entry("up/a"), entry("out/b")])
        self.assertEqual(self.contents(image), {"up": "../../..", "out": outside, "a": b"", f"{outside[1:]}/b": b""})
        self.assertEqual(os.listdir(outside), [])

    def test_what_a_later_layer_removes_is_not_in_the_file(self):
        secret = b"a secret of an early layer"
        removed = [entry("large", secret * 1000), entry("small", secret), symlink("link", secret.decode()),
                   entry("marked", xattrs={"user.short": secret, "user.long": secret * 50})]
        with open(self.applied(removed, [entry(OPAQUE)]), "rb") as image:
            self.assertFalse(secret in image.read())

    def test_a_directory_may_be_large_and_a_file_in_many_pieces(self):
        names = [f"d/{i:0{1 + i % 200}}" for i in range(3000)]
        striped = (b"x" * 4096 + bytes(4096)) * 1500
        image = self.applied([entry(name) for name in names] + [entry("gone", striped)],
                             [entry(".wh.gone"), entry("striped", striped)])
        self.assertTrue(self.contents(image) == {"striped": striped, **dict.fromkeys(names, b"")})

    def test_a_layer_may_be_empty_or_lack_its_end_marker(self):
        layout = self.layout().add([tar(), b"", tar(entry("file", b"data"))[:516]], WorkingDir="/made/here")
        self.assertEqual(set(self.tree(self.imported(layout))), {"file", "made", "made/here"})
