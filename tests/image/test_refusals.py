"""Bad input gets one clear line, and neither it nor an interruption leaves anything behind."""

import gzip
import lzma
import os
import random
import signal

from case import SMALL_DISK, ImageCase
from harness import DEFAULT_SIGNALS, PATIENCE, scaled, wait_until, with_mounts
from oci import digest, entry, hard_link, symlink, tar

NOISE = random.Random(1).randbytes(300_000)
ARCHIVE = tar(entry("first", NOISE), entry("second", b"data"))


class BadInput(ImageCase):
    def test_what_is_no_archive(self):
        self.assert_not_imported("missing", "No such file", "image pull")
        self.assert_not_imported(NOISE, "no tar archive")
        self.assert_not_imported(b"", "cannot import")
        self.assert_not_imported(tar(), "no files")

    def test_a_truncated_archive(self):
        for size in 700, 512 + len(NOISE), 300_544, 300_600, 301_568:
            self.assert_not_imported(ARCHIVE[:size], "truncated")
        for packed in gzip.compress(ARCHIVE), lzma.compress(ARCHIVE, preset=0):
            for size in len(packed) // 2, -1:
                self.assert_not_imported("-", "truncated", input=packed[:size])

    def test_a_wrong_checksum_of_gzip(self):
        self.assert_not_imported(gzip.compress(ARCHIVE, 0).replace(b"data", b"date"), "damaged")

    def test_a_wrong_digest_of_any_part(self):
        for part in range(3):
            layout = self.layout().add([ARCHIVE])
            name = [*layout.images, layout.config, *layout.layers][part]["digest"]
            path = layout.blob_path(name)
            path.write_bytes(gzip.compress(tar(entry("other"))) if part == 2 else path.read_bytes() + b" ")
            self.assert_not_imported(layout, "its digest is", f"not {name}")
            path.unlink()
            self.assert_not_imported(layout, "lacks", name[7:])
        self.assert_not_imported(self.layout().add([ARCHIVE], diff_ids=[digest(b"")]), "layer 1", "its digest is")
        self.assert_not_imported(self.layout().tag({"digest": "sha256:../../oci-layout"}), "no SHA-256")

    def test_another_architecture(self):
        self.assert_not_imported(self.layout().add([ARCHIVE], architecture="s390x"), "linux/s390x")
        layout = self.layout()
        self.assert_not_imported(layout.tag(layout.platforms(s390x=ARCHIVE)), "linux/s390x")

    def test_an_entry_that_climbs_out_of_the_root(self):
        for member in entry("../out"), entry("/a/../../out"), hard_link("link", "../out"), entry("a/.wh..."):
            self.assert_not_imported(self.layout().add([tar(member)]), "climbs out")
        self.assert_not_imported(tar(entry("../\x1b[2J\n")), "climbs out")

    def test_an_entry_that_cannot_be(self):
        for phrase, *members in (("does not lead", symlink("loop", "loop"), entry("loop/file")),
                                 ("does not lead", entry("file"), entry("file/file")),
                                 ("no file here", hard_link("link", "missing")),
                                 ("too long", entry("n" * 256)),
                                 ("root must be", entry("file"), symlink(".", "file")),
                                 ("owner", entry("file", uid=1 << 32)),
                                 ("attributes", entry("file", xattrs={"user.large": b"x" * 5000}))):
            self.assert_not_imported(tar(*members), phrase)

    def test_an_archive_that_expands_past_the_disk(self):
        header = entry("bomb", size=1 << 40)[0].tobuf()
        zeros = gzip.compress(bytes(1 << 20))
        for data in (gzip.compress(header) + zeros, gzip.compress(ARCHIVE) + zeros * 65,
                     tar(entry("nearly", b"x" * (63 << 20))), tar(*(entry(str(i)) for i in range(5000)))):
            self.assert_not_imported(data, "limit of 64M", "--disk-size")

    def test_damage_anywhere_gives_a_sound_image_or_a_refusal(self):
        sound = tar(entry("d/file", b"data", xattrs={"user.a": b"b"}, mtime=1.5), symlink("s", "d", uid=1 << 22),
                    hard_link("s/" + "h" * 120, "d/file"))
        for seed in range(scaled(60, 20000)):
            rng = random.Random(seed)
            data = bytearray(sound)
            at = rng.choice([i for i, byte in enumerate(sound) if byte])
            data[at] = rng.choice(b"\0\xff./-0123456789SLKgx")
            if sound[(start := at - at % 512) + 257:].startswith(b"ustar"):
                data[start + 148:start + 156] = b" " * 8
                data[start + 148:start + 155] = b"%06o\0" % sum(data[start:start + 512])
            result = self.tinyvm("image", "import", *SMALL_DISK, "-", "made", input=data, status=None)
            if result.returncode:
                self.assertRegex(result.stderr, rb"\Atinyvm: cannot import stdin: (?!.*crashed)[^\n]+\n\Z", seed)
            else:
                self.checked("made")


class Interruptions(ImageCase):
    def setUp(self):
        self.imported(tar(entry("old")))

    def begin(self):
        """An import over the old image, which has read half of its archive."""
        process = self.spawn("image", "import", "-", "made", launcher=DEFAULT_SIGNALS, start_new_session=True)
        process.stdin.write(ARCHIVE[:290_000])
        process.stdin.flush()
        return process

    def assert_as_before(self):
        self.assertEqual(self.stored(), ["made"])
        self.assertEqual(self.contents(self.checked("made")), {"old": b""})

    def test_ctrl_c_or_sigterm(self):
        for kill, number in (os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM):
            process = self.begin()
            kill(process.pid, number)
            self.assertEqual(process.wait(PATIENCE), -number)
            self.assert_as_before()

    def test_prune_spares_work_in_progress_and_deletes_what_sigkill_left(self):
        process = self.begin()
        self.assertEqual(self.tinyvm("prune").stdout, b"")
        self.assertEqual(self.tinyvm("image", "ls", "-q").stdout, b"made\nbusybox\n")
        process.kill()
        wait_until(lambda: b"images/.work-" in self.tinyvm("prune").stdout, "the importer to give up")
        self.assert_as_before()

    def test_a_full_disk(self):
        source = self.make_file("large", tar(entry("file", NOISE * 10)))
        for size in "16k", "2m":
            launcher = (*with_mounts(f"mount -t tmpfs -o size={size} none {self.home}/images"), "sh", "-c",
                        f'"$@"; status=$?; ls -A {self.home}/images; exit $status', "sh")
            self.assert_refused(["image", "import", *SMALL_DISK, source, "new"], "disk is full", launcher=launcher)

    def test_a_terminal_shows_progress_and_is_left_clean(self):
        os.mkfifo(pipe := self.new_path())
        terminal = self.on_terminal("image", "import", pipe, "made")
        with open(pipe, "wb") as writer:
            writer.write(ARCHIVE[:290_000])
            writer.flush()
            terminal.expect(b"\runpacking: 0.3M")
            writer.write(ARCHIVE[290_000:])
        terminal.expect(b"\r\x1b[Kmade\r\n")
        self.assertEqual(terminal.finish(), 0)
