#!/usr/bin/env bash
# Prints the path of the guest kernels' source, and downloads it first if the machine has none.
#
# In order: the tree or tarball that KERNEL_SOURCE names, Debian's linux-source-6.12, and the upstream
# tarball that linux.sha256 pins. KERNEL_MIRROR is the URL of a directory that has that tarball.
set -euo pipefail

DEBIAN_SOURCE=/usr/src/linux-source-6.12.tar.xz
mirror=${KERNEL_MIRROR:-https://cdn.kernel.org/pub/linux/kernel/v6.x}
read -r pinned_hash name <"${BASH_SOURCE[0]%/*}/linux.sha256"

die() {
	echo "kernel-source.sh: $*" >&2
	exit 1
}

has_pinned_hash() { [ "$(sha256sum <"$1")" = "$pinned_hash  -" ]; }

download() {
	local way_out="set KERNEL_MIRROR to another mirror, or KERNEL_SOURCE to a tree or a tarball of Linux 6.12"
	local progress=--silent
	command -v curl >/dev/null || die "curl is missing; install it, or $way_out"
	echo "Downloading $name, once: about 140 MB into ${tarball%/*}." >&2
	[ ! -t 2 ] || progress=--progress-bar
	trap 'rm -f "$tarball.partial"' EXIT
	curl --fail --location --retry 2 --connect-timeout 30 --speed-limit 1000 --speed-time 60 \
		"$progress" --output "$tarball.partial" "${mirror%/}/$name" ||
		die "cannot download ${mirror%/}/$name (curl's status $?); $way_out"
	has_pinned_hash "$tarball.partial" ||
		die "${mirror%/}/$name does not have the SHA-256 $pinned_hash, so it was deleted; $way_out"
	mv "$tarball.partial" "$tarball"
}

if [ -n "${KERNEL_SOURCE:-}" ]; then
	[ -e "$KERNEL_SOURCE" ] ||
		die "KERNEL_SOURCE is $KERNEL_SOURCE, which does not exist; name a tree or a tarball of Linux 6.12"
	exec realpath "$KERNEL_SOURCE"
fi
[ ! -e "$DEBIAN_SOURCE" ] || exec realpath "$DEBIAN_SOURCE"

tarball=$(realpath -m "${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm/kernel/$name")
mkdir -p "${tarball%/*}"
exec 9>"$tarball.lock"
flock 9
if [ ! -e "$tarball" ] || ! has_pinned_hash "$tarball"; then
	rm -f "$tarball"
	download
fi
echo "$tarball"
