"""Every kind of source gives the same tree, and a registry gives it to those who may have it."""

import bz2
import gzip
import json
import lzma
import os
import random
import subprocess
from pathlib import Path

from case import SMALL_DISK, ImageCase, read_tree
from oci import ARCHITECTURE, Registry, digest, directory, entry, symlink, tar

NOISE = random.Random(1).randbytes(1_300_000)
ARCHIVE = tar(directory("."), directory("etc"), entry("etc/noise", NOISE), symlink("link", "etc/noise"))
CONTENTS = {"etc/noise": NOISE, "link": "etc/noise"}
LAYERS = [tar(entry("gone", b"1"), entry("etc/noise", b"old")), tar(entry(".wh.gone")), ARCHIVE]
DEFAULTS = {"Env": ["A=b c"], "User": "7:8", "WorkingDir": "/etc", "Entrypoint": ["e", ""], "Cmd": ["c"]}


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


class Files(ImageCase):
    def convert(self, layout, transport, *options):
        path = self.new_path()
        subprocess.run(["skopeo", "copy", "-q", *options, f"oci:{layout.path}", f"{transport}:{path}"],
                       check=True, env=self.env)
        return path

    def test_a_tarball_may_be_plain_or_compressed_and_a_file_or_a_pipe(self):
        halves = gzip.compress(ARCHIVE[:70000], 1) + gzip.compress(ARCHIVE[70000:], 1)
        for data in ARCHIVE, halves, lzma.compress(ARCHIVE, preset=0), zstd(ARCHIVE), bz2.compress(ARCHIVE, 1):
            self.assertTrue(self.contents(self.imported(data)) == CONTENTS)
            self.assertTrue(self.contents(self.imported("-", input=data)) == CONTENTS)

    def test_a_container_image_comes_in_many_forms_and_keeps_its_defaults(self):
        layout = self.layout().add(LAYERS, **DEFAULTS)
        saved = self.convert(layout, "docker-archive")
        with open(saved, "rb") as file:
            piped = gzip.compress(file.read(), 1)
        dotted = subprocess.run(["tar", "-cC", layout, "."], capture_output=True, check=True).stdout
        for source in (layout, saved, "-", dotted, self.convert(layout, "oci-archive"), self.convert(layout, "dir"),
                       self.convert(layout, "oci", "--dest-compress-format=zstd")):
            self.assertTrue(self.contents(self.imported(source, input=piped)) == CONTENTS, source)
            facts = self.facts("made")
            self.assertEqual([facts[key] for key in ("env", "user", "workdir", "entrypoint", "cmd")],
                             list(DEFAULTS.values()))

    def test_a_directory_keeps_links_holes_and_odd_names_and_its_owner_becomes_root(self):
        os.makedirs(f"{(top := self.new_path())}/deep/er")
        for name in "deep/er/file", ".wh.kept", "caf\u00e9 \udcff\n":
            with open(f"{top}/{name}", "wb") as file:
                file.write(b"start")
                file.seek(3 << 20)
                file.write(b"middle")
                file.truncate(6 << 20)
        os.link(f"{top}/deep/er/file", f"{top}/second")
        os.symlink("/nowhere", f"{top}/dangling")
        image = self.imported(top)
        self.assertTrue(self.tree(image) == read_tree(top))
        self.assertRegex(self.debugfs(image, "stat second"), rb"(?s)User: +0 +Group: +0 .*Links: 2 +Blockcount: 16\n")

    def test_a_sparse_member_of_a_tarball_stays_sparse(self):
        self.make_file("holes", b"data", 8 << 20)
        image = self.imported(subprocess.run(["tar", "-cSC", self.scratch, "holes"], capture_output=True).stdout)
        self.assertTrue(self.contents(image) == {"holes": b"data".ljust(8 << 20, b"\0")})
        self.assertIn(b"Blockcount: 8\n", self.debugfs(image, "stat holes"))

    def test_tag_chooses_among_several_images(self):
        layout = self.layout().add([tar(entry("one"))], "1").add([tar(entry("two"))], "app:2")
        self.assert_not_imported(layout, "several images", "--tag", " 1 app:2")
        self.assert_not_imported(layout, "no such image", options=["--tag", "3"])
        for tag, name in ("1", "one"), ("2", "two"), ("app:2", "two"):
            self.assertEqual(self.contents(self.imported(layout, "--tag", tag)), {name: b""})

    def test_this_machines_platform_is_chosen(self):
        layout = self.layout()
        layout.tag(layout.platforms(s390x=tar(entry("theirs")), **{ARCHITECTURE: tar(entry("ours"))}))
        self.assertEqual(self.contents(self.imported(layout)), {"ours": b""})

    def test_docker_may_link_a_layer_that_it_has_saved_already(self):
        layers = [tar(entry("file", b"first")), tar(entry("file", b"second"))]
        config = json.dumps({"rootfs": {"diff_ids": [digest(layers[i]) for i in (0, 1, 0)]}}).encode()
        names = [f"{letter * 64}/layer.tar" for letter in "abc"]
        manifest = [{"Config": digest(config)[7:] + ".json", "Layers": names}]
        saved = tar(entry(names[0], layers[0]), entry(names[1], layers[1]), symlink(names[2], f"../{names[0]}"),
                    entry(manifest[0]["Config"], config), entry("manifest.json", json.dumps(manifest).encode()))
        self.assertEqual(self.contents(self.imported(saved)), {"file": b"first"})


class Pulling(ImageCase):
    # "secret", as bcrypt keeps it.
    PASSWORDS = b"user:$2b$04$P8mTgk7xiHsfNVPNeIk.wuCrPwFFjY4wu9bbeRhLV3xvJ3D5VdOMa\n"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.registry = Registry(cls)

    def test_an_image_is_named_after_its_reference_unless_told(self):
        layout = self.layout().add(LAYERS)
        reference = self.registry.push(layout, "team/my.app:1.0")
        pinned = f"docker://{reference[:-4]}@{layout.images[0]['digest']}"
        for operands, name in ([reference], "my-app:1.0"), ([pinned], "my-app"), ([reference, "own:latest"], "own"):
            self.assertEqual(self.tinyvm("image", "pull", *SMALL_DISK, *operands).stdout.decode(), name + "\n")
            self.assertTrue(self.contents(self.checked(name)) == CONTENTS)
        self.assertEqual([self.facts("own")[key] for key in ("source", "id")], [reference, layout.config["digest"]])

    def test_a_digest_beats_the_tag_beside_it(self):
        pinned = self.layout().add([tar(entry("pinned"))])
        reference = self.registry.push(pinned, "moved:1.0")
        self.registry.push(self.layout().add([tar(entry("later"))]), "moved:1.0")
        name = self.tinyvm("image", "pull", *SMALL_DISK, f"{reference}@{pinned.images[0]['digest']}").stdout
        self.assertEqual((name, self.contents(self.checked("moved:1.0"))), (b"moved:1.0\n", {"pinned": b""}))

    def test_dockers_own_manifest_list_gives_this_machines_platform(self):
        layout = self.layout()
        layout.tag(layout.platforms(s390x=tar(entry("theirs")), **{ARCHITECTURE: tar(entry("ours"))}))
        self.tinyvm("image", "pull", *SMALL_DISK, self.registry.push(layout, "both", "--format=v2s2"))
        self.assertEqual(self.contents(self.checked("both")), {"ours": b""})

    def test_what_is_missing_foreign_or_damaged_is_refused(self):
        self.assert_not_imported(f"{self.registry.address}/missing", "manifest unknown", verb="pull")
        foreign = self.registry.push(self.layout().add([ARCHIVE], architecture="s390x"), "foreign")
        self.assert_not_imported(foreign, "linux/s390x", verb="pull")
        layout = self.layout().add([tar(entry("soon damaged"))])
        reference = self.registry.push(layout, "damaged")
        blob, = self.registry.folder.glob(f"**/blobs/**/{layout.layers[0]['digest'][7:]}/data")
        blob.write_bytes(blob.read_bytes()[:-1] + b"!")
        self.assert_not_imported(reference, "igest", verb="pull")

    def test_credentials_are_those_of_skopeo_login(self):
        passwords = self.make_file("passwords", self.PASSWORDS)
        registry = Registry(self, "private", f"auth: {{htpasswd: {{realm: test, path: {passwords}}}}}")
        reference = registry.push(self.layout().add([ARCHIVE]), "private", "--dest-creds=user:secret")
        env = {**self.env, "REGISTRY_AUTH_FILE": self.new_path()}
        said = subprocess.run(["skopeo", "inspect", "--tls-verify=false", f"docker://{reference}"],
                              env=env, capture_output=True, text=True).stderr
        refusal = "unauthorized" if "unauthorized" in said else "authentication required"
        self.assert_not_imported(reference, refusal, verb="pull", env=env)
        subprocess.run(["skopeo", "login", "--tls-verify=false", "-uuser", "-psecret", registry.address],
                       env=env, check=True, capture_output=True)
        self.tinyvm("image", "pull", *SMALL_DISK, reference, env=env)
        self.assertTrue(self.contents(self.checked("private")) == CONTENTS)

    def test_a_login_in_dockers_credential_store_is_used(self):
        passwords = self.make_file("stored", self.PASSWORDS)
        registry = Registry(self, "stored-registry", f"auth: {{htpasswd: {{realm: test, path: {passwords}}}}}")
        reference = registry.push(self.layout().add([ARCHIVE]), "stored", "--dest-creds=user:secret")
        os.mkdir(folder := self.new_path())
        Path(folder, "config.json").write_text(f'{{"auths": {{"{registry.address}": {{}}}}, "credsStore": "test"}}')
        env = {**self.env, "DOCKER_CONFIG": folder, "PATH": f"{folder}:{self.env['PATH']}"}
        env.pop("REGISTRY_AUTH_FILE", None)
        self.assert_not_imported(reference, "docker-credential-test gave no login", verb="pull", env=env)
        helper = Path(folder, "docker-credential-test")
        helper.write_text(f"""#!/bin/sh
            test "$1 $(cat)" = 'get {registry.address}' && echo '{{"Username": "user", "Secret": "secret"}}'""")
        helper.chmod(0o755)
        self.tinyvm("image", "pull", *SMALL_DISK, reference, env=env)
        self.assertTrue(self.contents(self.checked("stored")) == CONTENTS)

    def test_the_importers_programs_get_only_the_variables_that_they_need(self):
        os.mkdir(folder := self.new_path())
        for name in "skopeo", "mke2fs":
            Path(folder, name).write_text(f"#!/bin/sh\nenv >{folder}/{name}.env; echo as planned >&2; exit 1\n")
            Path(folder, name).chmod(0o755)
        env = {**self.env, "PATH": f"{folder}:{self.env['PATH']}", "MADE_UP_KEY": "private", "AWS_PROFILE": "ours"}
        self.assert_not_imported(f"{self.registry.address}/any", "as planned", verb="pull", env=env)
        self.assert_not_imported(folder, "as planned", env=env)
        skopeo, mke2fs = (Path(folder, f"{name}.env").read_text() for name in ("skopeo", "mke2fs"))
        self.assertIn("AWS_PROFILE=ours", skopeo)
        self.assertNotIn("MADE_UP_KEY", skopeo + mke2fs)
        self.assertNotIn("AWS_PROFILE", mke2fs)

    def test_without_skopeo_the_package_is_named(self):
        self.assert_not_imported(f"{self.registry.address}/any", "install the package skopeo", verb="pull",
                                 env={**self.env, "PATH": self.scratch})
