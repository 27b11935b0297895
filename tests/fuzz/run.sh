#!/usr/bin/env bash
# Runs one fuzzer, and prints one line unless it finds something.
#
#   run.sh FUZZER brief        a fixed number of inputs from a fixed seed, starting afresh
#   run.sh FUZZER SECONDS      that much CPU time, adding to FUZZER.results/corpus
#   run.sh FUZZER FILE         one input, such as a finding
set -euo pipefail

BRIEF_RUNS=5000

fuzzer=$(realpath "$1")
export FUZZ_RESULTS=$fuzzer.results
# In memory, since most of the time would otherwise go to the file system.
scratch=$(mktemp -d -p /dev/shm)
trap 'chmod -R u+rwx "$scratch"; rm -rf "$scratch"' EXIT

seconds=unlimited
case $2 in
brief)
	FUZZ_RESULTS=$fuzzer.brief
	rm -rf "$FUZZ_RESULTS"
	arguments=(-seed=1 "-runs=$BRIEF_RUNS" "$FUZZ_RESULTS/corpus")
	;;
*[!0-9]*)
	mkdir -p "$FUZZ_RESULTS"
	cp "$2" "$FUZZ_RESULTS/input"
	arguments=("$FUZZ_RESULTS/input")
	;;
*)
	seconds=$2
	arguments=("$FUZZ_RESULTS/corpus")
	;;
esac
mkdir -p "$FUZZ_RESULTS/corpus"
log=$FUZZ_RESULTS/log

fuzz() (
	cd "$scratch"
	ulimit -St "$seconds"
	LLVM_PROFILE_FILE=$FUZZ_RESULTS/counts.profraw UBSAN_OPTIONS=print_stacktrace=1 "$fuzzer" \
		-max_len=4096 -len_control=20 -timeout=120 -reload=0 -handle_xfsz=0 -print_funcs=0 \
		-print_final_stats=1 "-artifact_prefix=$FUZZ_RESULTS/" "${arguments[@]}"
)

TIMEFORMAT='cpu %U %S'
if ! { time fuzz; } >"$log" 2>&1; then
	grep -av '^#[0-9]' "$log" | tail -n 80
	echo "FAIL $1; to repeat it: $0 $1 FILE"
	exit 1
fi
awk -v name="$1" '/ cov: / { edges = $4 } /^stat::number_of_executed_units/ { inputs = $2 }
	/^cpu / { printf "ok   %s (%d inputs, %d edges, %.0f s of CPU)\n", name, inputs, edges, $2 + $3 }' "$log"
