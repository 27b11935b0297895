# shellcheck shell=bash
# Runs each part inside the staged root, and copies out what it found.
#
#   measure.sh PART...

# shellcheck source=bench/figures.sh
. /bench/figures.sh

# As PID 1, it would ignore them.
trap 'exit 130' INT TERM
ldconfig
ip link set lo up
mkdir /out
# An interrupted part has reported its complete rounds.
trap 'cp /out/* /results' EXIT
list_peers
status=0
for name; do
	printf '\n== %s\n' "$name"
	if ! bash "/bench/parts/$name.sh"; then
		figure Failures "part $name" 'stopped early; see the output above'
		status=1
	fi
	cp /out/* /results
done
[ $status = 0 ]
