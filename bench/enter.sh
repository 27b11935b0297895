#!/usr/bin/env bash
# Unpacks the staged root onto a tmpfs and measures from inside it. It runs in new namespaces.
#
#   enter.sh ROOT_TAR RESULTS PART...
#
# No monitor then waits for a disk, or for the lab's 9p, and none can reach a network.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

root=${1%/*}/root
mount -t tmpfs -o size=90% bench "$root"
tar -C "$root" -xf "$1" --no-same-owner
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
mount --bind "$2" "$root/results"
cd "$root"
# After a mere chroot the kernel would refuse to make user namespaces.
pivot_root . old
exec /usr/bin/env -i PATH=/opt/tinyvm/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin HOME=/root \
	${TINYVM_LAB:+"TINYVM_LAB=$TINYVM_LAB"} RUNS="${RUNS:-}" MIB="${MIB:-}" \
	/usr/local/bin/bash /bench/measure.sh "${@:3}"
