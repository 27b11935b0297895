#!/usr/bin/env bash
# `make run`: runs $CMD in a guest of $IMAGE, and says in one line how long that took.
#
#   try.sh BUILD
set -euo pipefail

bin=$(realpath "$1")/bin
timeline=$(realpath "$1")/timeline.json
run=("$bin/tinyvm" run --timeline="$timeline" "$IMAGE" -- sh -c "$CMD")

# The value of a key, wherever it is in the timeline.
field() { grep -oP "\"$1\": *\"?\K[^\",}]+" "$timeline"; }

checks=$("$bin/tinyvm" doctor 2>/dev/null) || true
if ! grep -q '^ok  *kvm' <<<"$checks"; then
	echo "KVM cannot boot Linux here (\`$bin/tinyvm doctor\` says why), so this runs in tinyvm-lab." >&2
	echo "Its CPU is emulated, and far slower than the real thing; \`make bench\` gives comparable times." >&2
	run=("$bin/tinyvm-lab" -- "${run[@]}")
fi
rm -f "$timeline"
status=0
"${run[@]}" || status=$?
if [ -s "$timeline" ] && ready_ns=$(field agent_ready) && done_ns=$(field status_returned); then
	echo "The guest was ready after $((ready_ns / 1000000)) ms and done after $((done_ns / 1000000)) ms, in $(field clock)." >&2
fi
exit $status
