"""Looks for texts wherever a sandbox leaves bytes: in its files, its processes and its guest's RAM."""

import ctypes
import errno
import os
from pathlib import Path

CHUNK_BYTES = 4 << 20
OVERLAP_BYTES = 4096

libc = ctypes.CDLL(None, use_errno=True)


def in_range(read, start, end, texts):
    chunks = (read(min(CHUNK_BYTES + OVERLAP_BYTES, end - at), at) for at in range(start, end, CHUNK_BYTES))
    return {text for chunk in chunks for text in texts if text.encode() in chunk}


def data_ranges(fd):
    """Disks are mostly holes."""
    end = 0
    try:
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
            yield start, end
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise


def in_files(folder, *texts):
    """Those of the texts that a sandbox's files hold. The copy of its image was made before it ran."""
    found = set()
    for path in Path(folder).rglob("*"):
        if path.is_file() and path.stat().st_mode & 0o200:
            with open(path, "rb") as file:
                for start, end in data_ranges(file.fileno()):
                    found |= in_range(lambda size, at: os.pread(file.fileno(), size, at), start, end, texts)
    return found


def in_memory(pid, *texts):
    """Those in a process's writable memory. Owning its user namespace is what lets a test look."""
    chunk = bytearray(CHUNK_BYTES + OVERLAP_BYTES)
    place = ctypes.addressof(ctypes.c_char.from_buffer(chunk))

    def read(size, at):
        ours, theirs = ((ctypes.c_size_t * 2)(address, size) for address in (place, at))
        one, no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
        # A mapping may have gone since it was listed, or be a device's.
        if libc.process_vm_readv(pid, ours, one, theirs, one, no_flags) < 0 and ctypes.get_errno() != errno.EFAULT:
            raise OSError(ctypes.get_errno(), f"cannot read the memory of {pid}")
        return chunk if size == len(chunk) else chunk[:size]

    found = set()
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, rights = line.split()[:2]
        if rights.startswith("rw"):
            found |= in_range(read, *(int(at, 16) for at in span.split("-")), texts)
    return found
