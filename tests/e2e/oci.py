"""Makes container images, and serves them from Debian's registry on loopback."""

import gzip
import hashlib
import io
import json
import os
import platform
import re
import struct
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness import wait_until

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MEDIA = "application/vnd.oci.image."
# CAP_NET_RAW, permitted and effective.
CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)


def entry(name, data=b"", kind=tarfile.REGTYPE, xattrs=None, **fields):
    """A member of an archive. The fields are those of tarfile.TarInfo."""
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), 1_600_000_000
    info.pax_headers = {f"SCHILY.xattr.{key}": value.decode(errors="surrogateescape")
                        for key, value in (xattrs or {}).items()}
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def directory(name, mode=0o755, **fields):
    return entry(name, kind=tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target, **fields):
    return entry(name, kind=tarfile.SYMTYPE, linkname=target, **fields)


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Layout:
    """An OCI layout in a new directory."""

    def __init__(self, path):
        self.path = Path(path)
        self.images = []
        (self.path / "blobs/sha256").mkdir(parents=True)
        (self.path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def __fspath__(self):
        return str(self.path)

    def blob_path(self, name):
        return self.path / "blobs" / name.replace(":", "/")

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blob_path(digest(data)).write_bytes(data)
        return {"mediaType": MEDIA + kind, "digest": digest(data), "size": len(data)}

    def image(self, layers, architecture=ARCHITECTURE, diff_ids=None, **defaults):
        """Stores an image of these tar archives, and returns its descriptor."""
        self.config = self.blob("config.v1+json", {
            "os": "linux", "architecture": architecture, "config": defaults,
            "rootfs": {"type": "layers", "diff_ids": diff_ids or [digest(layer) for layer in layers]}})
        self.layers = [self.blob("layer.v1.tar+gzip", gzip.compress(layer, 1)) for layer in layers]
        return self.blob("manifest.v1+json", {"schemaVersion": 2, "mediaType": MEDIA + "manifest.v1+json",
                                              "config": self.config, "layers": self.layers})

    def platforms(self, **layers):
        """Stores one image for each architecture, and returns the descriptor of their list."""
        images = [{**self.image([layer], name), "platform": {"os": "linux", "architecture": name}}
                  for name, layer in layers.items()]
        return self.blob("index.v1+json", {"schemaVersion": 2, "mediaType": MEDIA + "index.v1+json",
                                           "manifests": images})

    def tag(self, descriptor, tag="latest"):
        self.images.append({**descriptor, "annotations": {"org.opencontainers.image.ref.name": tag}})
        (self.path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": self.images}))
        return self

    def add(self, layers, tag="latest", **settings):
        return self.tag(self.image(layers, **settings), tag)


# Only Debian and Ubuntu give the program the longer name.
REGISTRY = "docker-registry" if shutil.which("docker-registry") else "registry"


class Registry:
    """It lasts as long as the class of tests. `settings` are more lines of its configuration."""

    def __init__(self, case, name="registry", settings=""):
        self.env = case.env
        self.folder = Path(case.scratch, name)
        self.folder.mkdir()
        log, config = self.folder / "log", self.folder / "config.yml"
        config.write_text(f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {self.folder}}}}}\n"
                          f"http: {{addr: '127.0.0.1:0'}}\n{settings}")
        with log.open("wb") as output:
            process = subprocess.Popen([REGISTRY, "serve", config], stdout=output, stderr=output,
                                       env=case.env)
        case.addClassCleanup(process.wait)
        case.addClassCleanup(process.kill)
        pattern = r"listening on (127\.0\.0\.1:\d+)"
        wait_until(lambda: process.poll() is not None or re.search(pattern, log.read_text()), "the registry")
        assert process.poll() is None, log.read_text()
        self.address = re.search(pattern, log.read_text())[1]

    def push(self, layout, name, *options):
        """Returns the reference."""
        subprocess.run(["skopeo", "copy", "--quiet", "--all", "--dest-tls-verify=false", *options,
                        f"oci:{os.fspath(layout)}:latest", f"docker://{self.address}/{name}"],
                       check=True, env=self.env)
        return f"{self.address}/{name}"
