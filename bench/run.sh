#!/usr/bin/env bash
# Runs the benchmark on a host that can boot guests: this one in real time, or else the lab.
#
#   run.sh BUILD PART...
#
# The figures, and the JSON, CSV and SVG behind them, go to BUILD/bench/results. The parts of
# `make paper` have BUILD/bench/paper.
set -euo pipefail

ALL_PARTS=(boot warm min running scale disk net share project snapshot serve runtime agent)
PAPER_PARTS=(paper-boot paper-memory paper-disk paper-net)

die() {
	echo "make bench: $*" >&2
	exit 1
}

check_settings() {
	local part name
	for part in "${parts[@]}"; do
		[[ " ${ALL_PARTS[*]} ${PAPER_PARTS[*]} " == *" $part "* ]] ||
			die "there is no part '$part'; set PARTS to all, or to some of: ${ALL_PARTS[*]}"
	done
	for name in RUNS MIB FILES; do
		[[ ${!name:-1} =~ ^[1-9][0-9]{0,5}$ ]] || die "$name=${!name} is not a whole number above 0"
	done
}

choose_host() {
	host=()
	if [ -z "${TINYVM_LAB:-}" ] && needs_lab; then
		host=("$build/bin/tinyvm-lab" --clock --fresh --no-net --mem 8G --)
		clock='the lab clock, a model of one instruction a nanosecond. It is not hardware time'
	elif [ -n "${TINYVM_LAB:-}" ]; then
		clock="the clock of the lab that this runs in ($TINYVM_LAB). It is not hardware time"
	else
		clock='real time'
	fi
}

needs_lab() { [ -n "${LAB:-}" ] || ! "$build/bin/tinyvm" doctor >/dev/null; }

is_paper() { [[ ${parts[0]} == paper-* ]]; }

print_figures() {
	echo
	echo "Measured in $clock."
	if is_paper && [ "$clock" != 'real time' ]; then
		echo "In the lab the counts and sizes are scaled down from the paper's; each heading has its own."
	fi
	awk -F'\t' '!($1 in rows) { order[count++] = $1 }
		{ rows[$1] = rows[$1] sprintf("    %-42s %s\n", $2, $3) }
		END { for (i = 0; i < count; i++) printf "\n%s\n%s", order[i], rows[order[i]] }' \
		"$results/figures.tsv"
}

[ $# -ge 2 ] || die "usage: run.sh BUILD PART..."
here=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
parts=("${@:2}")
[ "${parts[*]}" != all ] || parts=("${ALL_PARTS[@]}")
[ "${parts[*]}" != paper ] || parts=("${PAPER_PARTS[@]}")
check_settings
choose_host
echo "Measuring in $clock."
# The lab fetches a newer QEMU than Debian 12 has, which then serves as a peer too.
[[ ${#host[@]} == 0 || -d ${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm/lab ]] || "${host[@]}" true </dev/null

results=$build/bench/results
is_paper && results=$build/bench/paper
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$here/stage.sh" "$build" "$work/root" "${parts[@]}"
tar -C "$work/root" -cSf "$work/root.tar" .
rm -rf "$results"
mkdir -p "$results"
touch "$results/figures.tsv"

# The runtime's part needs the true root, which the lab has.
as_root=(--map-root-user)
[[ " ${parts[*]} " != *" runtime "* || (${#host[@]} == 0 && $EUID != 0) ]] || as_root=()
status=0
"${host[@]}" unshare "${as_root[@]}" --mount --net --pid --fork --kill-child \
	"$here/enter.sh" "$work/root.tar" "$results" "${parts[@]}" </dev/null || status=$?
! is_paper || "$here/paper/draw.sh" "$results" "In $clock."
print_figures | tee "$results/figures.txt"
echo
echo "These figures and their samples are in $results."
exit $status
