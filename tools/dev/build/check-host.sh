#!/usr/bin/env bash
# Fails with one line if a program or a header that the build needs is missing.
#
#   check-host.sh 'COMPILER [FLAG...]' PROGRAM_OR_HEADER...
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

read -ra compiler <<<"$1"
shift

has() {
	case $1 in
	*.h) "${compiler[@]}" -E -o /dev/null -x c - <<<"#include <$1>" 2>/dev/null ;;
	*) command -v "$1" >/dev/null ;;
	esac
}

missing=()
has "${compiler[0]}" || set -- "${compiler[0]}"
for each; do
	has "$each" || missing+=("$each")
done
[ ${#missing[@]} -gt 0 ] || exit 0
echo "This machine lacks ${missing[*]}; to install what the build needs, run: tools/dev/build/packages.sh build" >&2
exit 1
