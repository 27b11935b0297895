#!/usr/bin/env bash
# Times `tinyvm image import` against `tar x` and `mke2fs -d`, in turns, on this machine's own clock.
#
#   import.sh TARBALL [RUNS]
#
# It needs GNU time. Both sides end with their image synced.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

tarball=$(realpath "${1:?usage: import.sh TARBALL [RUNS]}")
tinyvm=$(realpath "$(dirname "$0")/../build/bin/tinyvm")
work=$(mktemp -d -p "${TMPDIR:-/var/tmp}")
trap 'chmod -R u+rwX "$work" && rm -rf "$work"' EXIT
cd "$work"

measure() { env time -f "$1: %e s, %U s user, %S s system, %M KiB at most" "${@:2}" >/dev/null; }

for ((run = 0; run < ${2:-3}; run++)); do
	TINYVM_HOME=home measure import "$tinyvm" image import -q "$tarball" timed
	mkdir tree
	# shellcheck disable=SC2016 # The inner shell expands it.
	measure 'tar and mke2fs' sh -ec 'tar -xf "$0" -C tree
		mke2fs -q -t ext4 -E lazy_itable_init=1,lazy_journal_init=1 -d tree image 16G' "$tarball"
	chmod -R u+rwX tree
	rm -rf home tree image
done
