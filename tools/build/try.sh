#!/usr/bin/env bash
# `make run`: runs $CMD in a guest of $IMAGE, and shows where the time went.
#
#   try.sh BUILD
set -euo pipefail

bin=$(realpath "$1")/bin
run=("$bin/tinyvm" run --timeline "$IMAGE" -- sh -c "$CMD")

checks=$("$bin/tinyvm" doctor 2>/dev/null) || true
if grep -q '^ok  *kvm' <<<"$checks"; then
	exec "${run[@]}"
fi
echo "KVM cannot boot Linux here (\`$bin/tinyvm doctor\` says why), so this runs in tinyvm-lab." >&2
echo "Its CPU is emulated, and far slower than the real thing; \`make bench\` gives comparable times." >&2
exec "$bin/tinyvm-lab" -- "${run[@]}"
