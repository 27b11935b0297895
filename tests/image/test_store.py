"""Images have names, and a label that is believed no further than it must be."""

import ctypes
import errno
import json
import os
import struct
from unittest import mock

from case import ImageCase
from harness import BUILD
from oci import entry, tar

ARCHIVE = tar(entry("file"))
LABEL_BYTES = 128 << 10


class Store(ImageCase):
    def test_images_are_listed_and_removed(self):
        for name in "b:1.10", "b:1.9", "a:latest":
            self.tinyvm("image", "import", self.make_file("\x1b.tar", ARCHIVE), name)
        images = json.loads(self.tinyvm("image", "ls", "--json").stdout)
        self.assertEqual([image["name"] for image in images], ["a", "b:1.9", "b:1.10", "busybox"])
        self.assertEqual((images[0]["disk_bytes"], images[0]["in_use"]), (16 << 30, False))
        self.assertLess(images[0]["stored_bytes"], 16 << 20)
        self.assertRegex(self.tinyvm("image", "ls").stdout, rb"\nb:1.9 +[\d.]+M +16.0G +[\d-]+ +no +\?.tar\n")
        self.assert_refused(["image", "rm", "a:latest", "missing", "b:1.9", "b:1.10"], "no image named 'missing'")
        self.assertEqual(self.stored(), ["a", "b:1.10", "b:1.9"])
        self.tinyvm("image", "rm", "a:latest", "b:1.9", "b:1.10")
        self.assertEqual(self.stored(), [])
        self.assert_refused(["image", "rm", "busybox"], "part of tinyvm")

    def test_a_name_cannot_be_a_path(self):
        for name in "", "a/b", "..", "a.img", "a:", "a:b:c", "a:../b", "n" * 201:
            self.assert_refused(["image", "import", "-", name], "cannot name an image", input=ARCHIVE)
            self.assert_refused(["image", "rm", name], "cannot name an image")

    def test_the_group_has_help_and_suggestions(self):
        self.assert_refused(["image"], "image --help")
        self.assert_refused(["image", "improt"], "did you mean 'import'")
        self.assert_refused(["image", "import", "only"], "usage: tinyvm image import")
        self.assertIn(b"Usage: tinyvm image rm", self.tinyvm("image", "--help").stdout)
        self.assertEqual(self.tinyvm("help", "image", "ls").stdout, self.tinyvm("image", "ls", "-h").stdout)


class Labels(ImageCase):
    def labelled(self, entries, version=1, size=None):
        header = b"TVMIMAGE" + struct.pack("<2I", version, size or len(entries))
        return self.make_file("labelled.img", bytes(4096) + header + entries, 4096 + LABEL_BYTES)

    def test_only_known_keys_are_taken_and_in_their_own_kinds(self):
        path = self.labelled(b"tpath\0/other\0nuser\0}\0tuser\0again\0tcmd\0one\0ncreated\0x\0")
        self.assertEqual(self.facts(path), {"name": path, "path": path, "disk_bytes": 4096, "in_use": False,
                                            "stored_bytes": os.stat(path).st_blocks * 512,
                                            "user": "}", "cmd": ["one"], "created": 0})

    def test_a_newer_or_damaged_label_is_refused(self):
        self.assert_refused(["image", "inspect", self.labelled(b"", version=2)], "newer tinyvm")
        self.assert_refused(["image", "inspect", self.labelled(b"tuser")], "damaged label")
        self.assert_refused(["image", "inspect", self.labelled(b"", size=1 << 31)], "damaged label")


class Library(ImageCase):
    def test_an_embedder_can_cancel_an_import_and_is_left_with_no_child(self):
        library = ctypes.CDLL(f"{BUILD}/lib/libtinyvm.so")
        library.tinyvm_image_import.restype = ctypes.c_void_p
        progress = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint64, ctypes.c_uint64)
        err = (ctypes.c_int * 257)()
        os.mkfifo(never_written := self.new_path())
        with mock.patch.dict(os.environ, TINYVM_HOME=self.home):
            self.assertIsNone(library.tinyvm_image_import(never_written.encode(), b"made", None,
                                                          progress(lambda *_: 1), None, err))
            self.assertEqual((err[0], self.stored()), (errno.ECANCELED, []))
            self.assertRaises(ChildProcessError, os.waitpid, -1, os.WNOHANG)
            facts = library.tinyvm_image_import(self.make_file("source", ARCHIVE).encode(), b"made", None, None, None,
                                                err)
            library.tinyvm_record_free(ctypes.c_void_p(facts))
            self.assertEqual(self.contents(self.checked("made")), {"file": b""})
            self.assertEqual((library.tinyvm_image_remove(b"made", err), self.stored()), (0, []))
