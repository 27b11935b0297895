#!/usr/bin/env bash
# Runs the suites on two lanes, and ends with one line that counts them all.
#
#   run.sh BUILD UNIT_TEST_OR_FUZZER...
#
# SUITES chooses among unit, image, build, lab, package, web, runtime and e2e; the default is all but web and runtime.
# A suite that fails without naming a test, or that runs none, counts as one failure.
# RECORD names a file that lists the Python tests that have passed: this run adds to it, and counts
# those that are there already without running them again.
set -uo pipefail

build=$1
shift
units=("$@")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
mkdir -m 777 "$work/claims"
[ -z "${RECORD:-}" ] || touch "$RECORD"
install -m 644 "${RECORD:-/dev/null}" "$work/passed"

# tally NAME STATUS PASSED FAILED
tally() {
	local failed=$4
	[ "$2" = 0 ] || [ "$failed" != 0 ] || failed=1
	echo "$3 $failed" >>"$work/counts"
	[ "$failed" = 0 ] || echo "$1" >>"$work/failures"
}

run_fuzzer() {
	if tests/fuzz/run.sh "$1" brief; then tally "$1" 0 1 0; else tally "$1" 1 0 1; fi
}

suite_unit() {
	local test status passed
	for test in "${units[@]}"; do
		if [[ $test == *_fuzz ]]; then
			run_fuzzer "$test"
			continue
		fi
		timeout 3600 "$test" >"$test.log" 2>&1
		status=$?
		passed=$(grep -c '^\[       OK \]' "$test.log")
		{ [ "$passed" != 0 ] && ! grep -q '^\[  SKIPPED \]' "$test.log"; } || status=1
		if [ "$status" = 0 ]; then echo "ok   $test ($passed)"; else cat "$test.log"; fi
		tally "$test" "$status" "$passed" 0
	done
}

run_bats() {
	local log=$work/$1.log
	tests/bats.sh --tap "tests/$1" </dev/null | tee "$log"
	tally "tests/$1" $? "$(grep '^ok ' "$log" | grep -vc '# skip')" "$(grep -cE '^not ok |# skip' "$log")"
}

suite_lab() { run_bats lab; }
suite_build() { run_bats build; }
suite_package() { run_bats package; }

suite_web() {
	local file log=$work/web.log
	for file in tests/web/*.test.mjs; do
		TINYVM_TEST_BUILD=$build timeout 1800 node --test-reporter=tap "$file" </dev/null | tee "$log" |
			grep --line-buffered -vE '^(#|TAP|1\.\.|  (---|\.\.\.|duration_ms))'
		tally "$file" "${PIPESTATUS[0]}" "$(grep -c '^ok ' "$log")" "$(grep -c '^not ok ' "$log")"
	done
}

record_passes() {
	local line name
	while IFS= read -r line; do
		printf '%s\n' "$line"
		read -r _ name _ <<<"$line"
		[[ $line != 'ok '*' s)' ]] || echo "$name" >>"${RECORD:-/dev/null}"
	done
}

# run_python NAME COMMAND...
run_python() {
	local log
	log=$(mktemp -p "$work")
	"${@:2}" --passed "$work/passed" | tee "$log" | record_passes | grep --line-buffered -vE "^($1: |done )"
	tally "tests/$1" "${PIPESTATUS[0]}" "$(grep -c '^ok ' "$log")" "$(grep -c '^FAIL ' "$log")"
}

suite_e2e() { run_python e2e tests/e2e/run.sh "$build" tests/e2e --claims "$work/claims"; }

suite_runtime() { AS_ROOT=1 run_python runtime tests/e2e/run.sh "$build" tests/runtime; }

suite_image() {
	PATH=$PATH:/usr/sbin:/sbin TINYVM_TEST_BUILD=$(realpath "$build") \
		run_python image python3 -B tests/e2e/main.py tests/image
}

suites=${SUITES:-unit image build lab package e2e}
if ! unshare --map-root-user --mount true 2>/dev/null; then
	echo "run.sh: the tests need user namespaces; on Ubuntu, allow them with:" \
		"sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0" >&2
	exit 1
fi
# The second lane only runs guests, and the first joins it when its own work is done.
[[ $suites != *e2e* ]] || suite_e2e &
for suite in $suites; do
	case $suite in
	unit) suite_unit ;;
	image) suite_image ;;
	build) suite_build ;;
	lab) suite_lab ;;
	package) suite_package ;;
	web) suite_web ;;
	runtime) suite_runtime ;;
	e2e) suite_e2e ;;
	*) tally "no suite is named $suite" 1 0 0 ;;
	esac
done
wait

[ ! -e "$work/failures" ] || sort -u "$work/failures" | sed 's/^/failed: /'
awk '{ passed += $1; failed += $2 } END { printf "%d passed, %d failed\n", passed, failed; exit failed || !passed }' "$work/counts"
