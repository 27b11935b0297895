# shellcheck shell=bash
# Ten times the memory, the image and the number of VMs.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

image=/images/boot.img
# These runs are long, and only their medians are used.
RUNS=$(((RUNS + 2) / 3))

rivals=()
enlist_qemu 'QEMU microvm mem=1G' default 1G $image
enlist_qemu 'QEMU microvm mem=10G' default 10G $image
enlist 'Firecracker mem=1G' firecracker_line default 1G $image
enlist 'Firecracker mem=10G' firecracker_line default 10G $image
timed scale-memory --no-phases --mem 1G,10G "${rivals[@]}" $image
medians scale-memory exit_ns 'Ten times the memory: spawn to exit'
jq -r '[.series[] | select(.error | not) | {name: (.label | sub(" mem=.*"; "")), ns: .measures.exit_ns.median}]
	| group_by(.name) | reverse[] | select(length == 2)
	| ["Each further GiB, from 1 to 10 (target: 12 ms)", .[0].name, "\((.[1].ns - .[0].ns) / 9e4 | round / 100) ms"]
	| @tsv' /out/scale-memory.json >>/out/figures.tsv

rivals=()
enlist_qemu 'QEMU microvm, 2.5 GiB image' default 128M /images/large.img
enlist 'Firecracker, 2.5 GiB image' firecracker_line default 128M /images/large.img
large=("${rivals[@]}")
rivals=()
enlist_qemu 'QEMU microvm' default 128M $image
enlist Firecracker firecracker_line default 128M $image
timed scale-image --no-phases --mem 128M --versus /images/large.img --label 'tinyvm, 2.5 GiB image' \
	"${rivals[@]}" "${large[@]}" $image
medians scale-image exit_ns 'Ten times the image of 256 MiB: spawn to exit'

timed scale-count --no-phases --mem 128M --concurrency 1,10 "${rivals[@]}" $image
medians scale-count exit_ns 'Ten VMs at once: first spawn to last exit'
medians scale-count last_process_gone_ns 'Ten VMs at once: first spawn to the last process gone'
