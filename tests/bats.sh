#!/usr/bin/env bash
# Runs bats on a folder of tests.
#
#   bats.sh [OPTION...] FOLDER
set -euo pipefail

TOOLS=${BASH_SOURCE[0]%/*}/../tools
# shellcheck source=tools/lab/distribution.sh
. "$TOOLS/lab/distribution.sh"
read_distribution

files=()
for file in "${!#}"/*.bats; do
	if [[ $file == */deb.bats && $manager != apt ]]; then
		echo "# $file is left out, since a .deb is made only with dpkg"
	else
		files+=("$file")
	fi
done
[ "$manager" != apt ] || export HAS_DPKG=1

# Ubuntu 22.04 has bats 1.2, and the tests need 1.7. Its makers publish it with npm too.
bats=(bats)
if ! printf '%s\n' 'Bats 1.7' "$(bats --version)" | sort -CV; then
	"$TOOLS/build/packages.sh" npm
	bats=(npx --yes bats@1.11.1)
fi
exec "${bats[@]}" "${@:1:$#-1}" "${files[@]}"
