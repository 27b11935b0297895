#!/usr/bin/env bash
# Fetches QEMU, a host kernel and BusyBox from the machine's own distribution, and unpacks them.
#
#   lab-fetch DIRECTORY x86_64|arm64 [TOOLS KERNEL]
#
# It needs no root and installs nothing. DIRECTORY appears whole or not at all, and holds:
#   root/        QEMU, and the libraries and tools that the machine lacks
#   lib          a link to those libraries
#   loader/      links to the ld.so that goes with them, each named as the program that it runs
#   user/        for arm64, the programs that stand in for the machine's /usr
#   vmlinuz      the kernel, as it was packaged
#   vmlinux      the same, as QEMU starts it soonest
#   modules/     a root for BusyBox's modprobe
#   base.cpio    the part of the initramfs that never changes
# With TOOLS, an earlier result, it makes only the last four, for KERNEL: a release or a directory.
set -Eeuo pipefail

# shellcheck source=tools/lab/distribution.sh
. "${BASH_SOURCE[0]%/*}/lab-distribution"
# shellcheck source=tools/lab/download.sh
. "${BASH_SOURCE[0]%/*}/lab-download"
# shellcheck source=tools/lab/host_kernel.sh
. "${BASH_SOURCE[0]%/*}/lab-host_kernel"

die() {
	echo "tinyvm-lab: $*" >&4
	exit 125
}

# The first of the paths that exists.
first_of() {
	local path
	for path; do
		[ ! -e "$path" ] || { echo "$path" && return; }
	done
	echo "error: the packages have no $1" >&2
	return 1
}

link_libraries() {
	local directory loader=/lib64/ld-linux-x86-64.so.2 program
	case $manager in
	apt) directory=root/usr/lib/x86_64-linux-gnu ;;
	dnf) directory=root/usr/lib64 ;;
	pacman) directory=root/usr/lib ;;
	esac
	ln -s $directory lib
	# A C library runs only under its own loader.
	[ ! -e "lib/${loader##*/}" ] || loader=../lib/${loader##*/}
	mkdir loader
	for program in qemu-system-{x86_64,aarch64} tool; do
		ln -s "$loader" "loader/$program"
	done
}

fetch_tools() {
	local busybox
	download_tools "$arch"
	rm -rf root/usr/share/doc
	link_libraries
	busybox=$(first_of root/usr/{bin,sbin}/busybox)
	[ -e root/bin/busybox ] || cp "$busybox" root/bin/
	download_kernel "$arch"
	prepare_host_kernel kernel "$(first_of kernel/usr/bin/busybox root/bin/busybox)"
	[ "$arch" = x86_64 ] || download_user_space
}

fetch_other_kernel() {
	if [ ! -d "$kernel" ]; then
		download_kernel "$arch" "$kernel"
		kernel=kernel
	fi
	prepare_host_kernel "$kernel" "$tools/modules/bin/busybox"
}

exec 4>&2
declare -A MEGABYTES=([x86_64]=130 [arm64]=220)
[[ ($# -eq 2 || $# -eq 4) && -n ${MEGABYTES[$2]:-} ]] || die "lab-fetch is internal; run tinyvm-lab"
arch=$2 tools=${3:-$1.partial} kernel=${4:-} what="the lab${4:+"'s kernel"}"

read_distribution
[ "$(uname -m)" = x86_64 ] || die "the lab runs only on an x86-64 machine; use a host that has KVM"
[ -n "$manager" ] || die "the lab comes from the packages of Debian, Ubuntu, Fedora or Arch; run it in a container of one"
[[ $arch == x86_64 || $family == debian ]] || die "the arm64 lab takes Debian; run it in a Debian container"
[[ -z $kernel || -d $kernel || $manager == apt ]] || die "--kernel $kernel is no directory; only apt can fetch another release's kernel"
# shellcheck source=tools/lab/apt.sh
. "${BASH_SOURCE[0]%/*}/lab-$manager"
check_machine

if [ -z "$kernel" ]; then
	begin_fetch "$1" "Fetching the lab, once: about ${MEGABYTES[$arch]} MB of ${family^}'s packages into ${1%/*}." \
		'The lab is for trying and testing. It is not a security boundary.'
	fetch_tools
else
	begin_fetch "$1" "Preparing the kernel of $kernel for the lab, once, in ${1%/*}."
	fetch_other_kernel
fi
rm -rf kernel
end_fetch
