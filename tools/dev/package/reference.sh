#!/usr/bin/env bash
# Prints docs/command.md with its last section made anew from the command's own --help.
#
#   reference.sh TINYVM PAGE
set -euo pipefail

sed '/^## Commands and options$/q' "$2"
"$1" --help | sed -n 's/^  \([^ ]*\) .*/\1/p' | while read -r command; do
	# shellcheck disable=SC2016 # the backquotes are Markdown's
	printf '\n### %s\n\n```\n%s\n```\n' "$command" "$("$1" "$command" --help)"
done
