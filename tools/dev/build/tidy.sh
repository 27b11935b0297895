#!/usr/bin/env bash
# Runs clang-tidy on one file, unless it has passed before with the same headers, macros and checks.
#
#   tidy.sh FILE COMPILER_FLAG...
set -euo pipefail

file=$1
shift
compiler=cc target=()
if [[ $file == vmm/arch/arm64/* ]]; then
	compiler=aarch64-linux-gnu-gcc target=(--target=aarch64-linux-gnu)
fi
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm/lint
tool=$(stat -L -c '%s %Y' "$(command -v clang-tidy)")
key=$({ echo "$tool" && cat .clang-tidy && $compiler -E -CC -dD "$@" "$file"; } | sha256sum | cut -c1-32)
[ ! -e "$cache/$key" ] || exit 0
# The analyzer does not know the cleanup attribute, and takes each use of it for a leak.
exempt=()
! grep -q AUTO_FREE "$file" || exempt=(--checks=-clang-analyzer-unix.Malloc)
clang-tidy --quiet "${exempt[@]}" "$file" -- "${target[@]}" "$@" 2> >(grep -v ' generated\.$' >&2)
mkdir -p "$cache"
touch "$cache/$key"
