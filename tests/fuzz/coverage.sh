#!/usr/bin/env bash
# Runs programs that count lines, and reports on devices/. It fails if too few lines were reached.
#
#   coverage.sh BUILD PROGRAM...
set -euo pipefail

MIN_PERCENT=90

build=$1
shift
counts=$(realpath "$build")/counts
rm -rf "$counts"
LLVM_PROFILE_FILE=$counts/%m.profraw SUITES=unit tests/run.sh "$build" "$@"
llvm-profdata merge -o "$counts/all" "$counts"/*.profraw "$build"/tests/fuzz/*.brief/counts.profraw

reported=("-instr-profile=$counts/all" "$1" "${@/#/-object=}" devices/*.c)
llvm-cov show "${reported[@]}" >"$build/lines.txt"
llvm-cov report "${reported[@]}" | awk -v least=$MIN_PERCENT '
	/%/ { printf "%-20s %5d of %5d lines  %7s\n", $1, $8 - $9, $8, $10; percent = $10 + 0 }
	END { exit percent < least }' || {
	echo "coverage: less than $MIN_PERCENT% of the lines in devices/ were reached" >&2
	exit 1
}
echo "The count for each line is in $build/lines.txt."
