#!/usr/bin/env bash
# `make lint`: clang-format and clang-tidy on all C, shellcheck on scripts, pyflakes on Python,
# ESLint on JavaScript and TypeScript, and the type checker on TypeScript.
#
#   lint.sh COMPILER_FLAG...
set -uo pipefail

sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

status=0
sources '*.c' '*.h' | xargs -0 clang-format --dry-run -Werror || status=1
sources '*.sh' '*.bash' '*.bats' .ci/run | xargs -0 shellcheck -x || status=1
sources '*.py' | xargs -0 pyflakes3 || status=1
sources '*.js' '*.mjs' '*.ts' '*.mts' | xargs -0 node_modules/.bin/eslint || status=1
sources '*/tsconfig.json' | xargs -0 -n1 node_modules/.bin/tsc -p || status=1
sources '*.c' | xargs -0 -P "$(nproc)" -I{} tools/dev/build/tidy.sh {} "$@" || status=1
[ "$status" = 0 ] && echo "lint: clean"
exit "$status"
