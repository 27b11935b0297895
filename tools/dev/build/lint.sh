#!/usr/bin/env bash
# `make lint`: clang-format and clang-tidy on all C, shellcheck on scripts, pyflakes on Python.
#
#   lint.sh COMPILER_FLAG...
set -uo pipefail

sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

status=0
sources '*.c' '*.h' | xargs -0 clang-format --dry-run -Werror || status=1
sources '*.sh' '*.bash' '*.bats' .ci/run | xargs -0 shellcheck -x || status=1
sources '*.py' | xargs -0 pyflakes3 || status=1
sources '*.c' | xargs -0 -P "$(nproc)" -I{} tools/dev/build/tidy.sh {} "$@" || status=1
[ "$status" = 0 ] && echo "lint: clean"
exit "$status"
