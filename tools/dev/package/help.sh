#!/usr/bin/env bash
# Prints a program's --help, and then that of each subcommand that it lists.
#
#   help.sh PROGRAM
set -euo pipefail

"$1" --help
"$1" --help | sed -n 's/^  \([a-z][a-z-]*\)  */\1 /p' | while read -r name summary; do
	# A subcommand that is a program of its own may not be part of this build.
	"$1" "$name" --help 2>/dev/null || printf 'Usage: %s %s ...\n\n%s.\n' "${1##*/}" "$name" "$summary"
done
