# shellcheck shell=bash
# What the parts share: their settings, and ways to take a figure. They run inside the staged root.
set -euo pipefail

part=$(basename "$0" .sh)
export TINYVM_HOME=/root/tinyvm
export KERNELS=/opt/tinyvm/share/tinyvm/kernels
# The lab clock repeats so closely that the fewest runs that give an interval are enough.
if [ -n "${TINYVM_LAB:-}" ]; then
	: "${RUNS:=6}" "${MIB:=32}"
else
	: "${RUNS:=100}" "${MIB:=512}"
fi

# figure MEASURE SUBJECT VALUE
figure() { printf '%s\t%s\t%s\n' "$1" "$2" "${3//[[:cntrl:]]/ }" | tee -a /out/figures.tsv; }

# timed NAME OPTION... runs `tinyvm bench`, and keeps its reports as /out/NAME.*.
timed() {
	tinyvm bench --runs "$RUNS" --warmup 1 --timeout 2m --quiet --keep-going --no-image-hash \
		--json="/out/$1.json" --csv="/out/$1.csv" --svg="/out/$1.svg" "${@:2}"
}

# medians NAME KEY MEASURE adds each series' median of KEY, and its ratio to the first.
medians() {
	jq -r --arg key "$2" --arg measure "$3" '
		def rounded: . * 100 | round / 100;
		.series[0].measures[$key].median as $first | .series[]
		| .measures[$key].median as $ns | select($ns or (.error and $key == "exit_ns"))
		| [$measure, .label, if .error then "failed: \(.error)" else "\($ns / 1e6 | rounded) ms" +
			if $first and $ns != $first then " (\($ns / $first | rounded) x)" else "" end end]
		| @tsv' "/out/$1.json" >>/out/figures.tsv
}

# hardware_costs NAME MEASURE adds what hardware charges for, and the lab clock hardly does.
hardware_costs() {
	jq -r --arg measure "$2" '.series[] | select(.measures.vm_exits.median)
		| [$measure, .label, "\(.measures.vm_exits.median | round) VM exits, " +
			"\(.measures.page_faults.median | round) page faults"]
		| @tsv' "/out/$1.json" >>/out/figures.tsv
}

# guest_figures SUBJECT COMMAND... takes the lines "figure|MEASURE|VALUE" that a guest prints.
guest_figures() {
	local mark measure value
	{ timeout 600 "${@:2}" 2>&1 || true; } | tee /tmp/guest.log | while IFS='|' read -r mark measure value; do
		[[ $mark != *figure ]] || figure "$measure" "$1" "${value%$'\r'}"
	done
	grep -q '^finished' /tmp/guest.log && return
	failed "$1" /tmp/guest.log
	[[ $1 != tinyvm* ]]
}

# failed SUBJECT LOG
failed() {
	local name=$part-${1//[^[:alnum:]]/_}.log
	cp "$2" "/out/$name"
	figure Failures "$1" "failed in $part; see $name"
}

# shellcheck source=bench/peers.sh
. /bench/peers.sh
