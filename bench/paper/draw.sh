#!/usr/bin/env bash
# Draws each table of the paper's experiments as an SVG file beside it. Its rows are SUBJECT, X and Y.
#
#   draw.sh RESULTS CLOCK
set -euo pipefail
cd "$1"
clock=$2

# One column for each subject.
by_subject() {
	awk -F'\t' '!($1 in column) { column[$1] = ++columns; heading = heading "\t" $1 }
		!($2 in row) { row[$2] = ++rows; name[rows] = $2 }
		{ value[row[$2], column[$1]] = $3 }
		END {
			print "x" heading
			for (r = 1; r <= rows; r++) {
				line = name[r]
				for (c = 1; c <= columns; c++) line = line "\t" value[r, c]
				print line
			}
		}' "$1"
}

# draw NAME TITLE Y_LABEL SETTINGS USING
draw() {
	[ -e "$1.tsv" ] || return 0
	gnuplot <<END
set terminal svg size 880,460 font 'Helvetica,13' background '#ffffff' noenhanced
set output '$1.svg'
set title "$2"
set ylabel '$3'
set datafile separator tab
set key outside autotitle columnheader
set grid ytics linecolor '#c9ced6'
set linetype 1 linecolor '#0072b2'
set linetype 2 linecolor '#e69f00'
set linetype 3 linecolor '#009e73'
set linetype 4 linecolor '#999999'
\$table <<TABLE
$(by_subject "$1.tsv")
TABLE
$4
plot for [i=2:$(($(cut -f1 "$1.tsv" | sort -u | wc -l) + 1))] \$table using $5
END
}

BARS='set style data histograms; set style fill solid; set yrange [0:]'
LINES="set logscale xy; set logscale x 2; set yrange [0.1:]; set xlabel 'MiB in the guest'; set style data linespoints"
draw memory-mapped "The monitor's private, writable mappings beyond the guest's memory" MiB "$LINES" '1:i linewidth 2'
draw memory-resident "The monitor's resident private memory beyond the guest's" MiB "$LINES" '1:i linewidth 2'
draw disk-throughput "fio, random, at depth 32\n$clock" MB/s "$BARS" 'i:xtic(1)'
draw disk-latency "fio, random, at depth 1: the 99th percentile\n$clock" microseconds "$BARS" 'i:xtic(1)'
draw network "iperf3 over TAP: streams, and their direction at the guest\n$clock" Gb/s "$BARS" 'i:xtic(1)'
