"""Kernels of a few instructions for this host's CPU, for states that Linux does not reach on request."""

import platform
import struct

IS_ARM64 = platform.machine() == "aarch64"
LOAD_ADDRESS = 0x100000
PVH_ENTRY_NOTE = 18


def elf(code, machine=62):
    """An ELF file that starts 32-bit x86 code through PVH."""
    note = struct.pack("<III4sI", 4, 4, PVH_ENTRY_NOTE, b"Xen", LOAD_ADDRESS)
    note_at = 64 + 2 * 56
    header = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 2, machine, 1, LOAD_ADDRESS, 64, 0, 0, 64, 56, 2)

    def segment(kind, offset, address, data):
        return struct.pack("<II6Q", kind, 7, offset, address, address, len(data), len(data), 1)

    return header + segment(4, note_at, 0, note) + segment(1, note_at + len(note), LOAD_ADDRESS, code) + note + code


def arm64_image(code):
    """Its first instruction branches over the header."""
    return struct.pack("<I4x3Q24x4s4x", 0x14000010, 0, 64 + len(code), 0, b"ARM\x64") + code


def words(*instructions):
    return struct.pack(f"<{len(instructions)}I", *instructions)


def arm64_store(address, data):
    """movz x1, address; then for each byte: movz w2, byte; strb w2, [x1]"""
    return words(0xd2a00001 | address >> 16 << 5) + b"".join(words(0x52800002 | byte << 5, 0x39000022) for byte in data)


def say(text):
    """On x86: mov $0x3f8, %dx; then for each byte: mov $byte, %al; out %al, %dx"""
    if IS_ARM64:
        return arm64_store(0x40010000, text)
    return b"\x66\xba\xf8\x03" + b"".join(b"\xb0%c\xee" % byte for byte in text)


# IDLE waits as HALT does, but with interrupts on. CRASH is the shortest way to end in failure.
if IS_ARM64:
    kernel = arm64_image
    # wfi; b back
    HALT = words(0xd503207f, 0x17ffffff)
    # msr daifclr, 2
    IDLE = words(0xd50342ff) + HALT
    BOOT_MARKER = arm64_store(0x40000000, [123])
    # movz x0, 0x84000000; movk x0, 0x12 (SYSTEM_RESET2); movz x1, 0 (warm); hvc 0
    CRASH = words(0xd2b08000, 0xf2800240, 0xd2800001, 0xd4000002)
    CRASH_REASON, CRASH_WORDS = "panic", b"panicked"
else:
    kernel = elf
    # cli; hlt
    HALT = b"\xfa\xf4"
    # sti; hlt; jmp back
    IDLE = b"\xfb\xf4\xeb\xfc"
    # movb $123, 0xc0000000
    BOOT_MARKER = b"\xc6\x05\x00\x00\x00\xc0\x7b"
    # lidt of the zeros at address 0x200000; ud2
    CRASH = b"\x0f\x01\x1d\x00\x00\x20\x00\x0f\x0b"
    CRASH_REASON, CRASH_WORDS = "triple-fault", b"triple fault"
