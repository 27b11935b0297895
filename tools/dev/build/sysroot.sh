#!/usr/bin/env bash
# Fetches the arm64 libraries and BusyBox that a cross build needs into the user's cache.
#
#   sysroot.sh LINK
#
# LINK is made to lead there. The libraries are those that packages.sh names for a native build.
set -Eeuo pipefail

die() {
	echo "sysroot.sh: $*" >&4
	exit 1
}

# shellcheck source=tools/lab/distribution.sh
. "${BASH_SOURCE[0]%/*}/../../lab/distribution.sh"
# shellcheck source=tools/lab/download.sh
. "${BASH_SOURCE[0]%/*}/../../lab/download.sh"
# shellcheck source=tools/lab/apt.sh
. "${BASH_SOURCE[0]%/*}/../../lab/apt.sh"

# Links to absolute paths would lead out of the directory.
make_links_relative() {
	local link
	find . -lname '/*' | while read -r link; do
		ln -sfnr ".$(readlink "$link")" "$link"
	done
}

exec 4>&2
[ $# -eq 1 ] || die "usage: sysroot.sh LINK"
what='the arm64 libraries'
read_distribution
[[ $family == debian && $(uname -m) == x86_64 ]] ||
	die "a cross build takes Debian on x86-64; run it in a Debian container, or build on arm64"
packages="musl-dev busybox-static $("${BASH_SOURCE[0]%/*}/packages.sh" --list build arm64 | grep -e -dev$)"
check_machine
# The libraries are the release's own, as the compiler is.
suite=$release
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm/sysroot
directory=$cache/$release-$(echo "$packages" | sha256sum | cut -c1-16)
mkdir -p "$cache"
ln -sfn "$directory" "$1"
begin_fetch "$directory" "Fetching $what, once, from Debian's mirror into $cache."
update_lists arm64
# shellcheck disable=SC2086 # one package a word
private apt-get install --download-only --yes --no-install-recommends $packages
unpack . apt/archives/*.deb
make_links_relative
end_fetch
