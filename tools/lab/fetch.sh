#!/usr/bin/env bash
# Fetches QEMU, a host kernel and BusyBox from the machine's Debian mirror, and unpacks them.
#
#   lab-fetch DIRECTORY x86_64|arm64
#
# It needs no root and installs nothing. DIRECTORY appears whole or not at all, and holds:
#   root/        QEMU, and the libraries and tools that the machine lacks
#   vmlinux      the kernel, uncompressed
#   modules/     a root for BusyBox's modprobe
#   base.cpio    the part of the initramfs that never changes
#   user/        for arm64, the programs that stand in for the machine's /usr
set -Eeuo pipefail

BOOT_MODULES=(9pnet_virtio 9p virtio_blk crc32c_generic ext4 tun)
# What tinyvm and its end-to-end tests use. A pattern stands for a name with a version in it.
USER_SPACE=(bash coreutils dash debianutils diffutils findutils grep gzip libc-bin mawk mount sed tar
	util-linux curl device-tree-compiler e2fsprogs git iproute2 jq openssl procps python3 socat
	tmux binutils libtsan2 docker-registry skopeo umoci xz-utils zstd
	'?and(?name("^lib(archive|http-parser|inih|jansson|seccomp|slirp|xxhash)[0-9]"),?not(?virtual))')

# shellcheck source=tools/lab/apt.sh
. "${BASH_SOURCE[0]%/*}/lab-apt"

die() {
	echo "tinyvm-lab: $*" >&4
	exit 125
}

# Debian 12's own QEMU 7.2 hangs guests that have two vCPUs, so it takes the backport.
fetch_qemu() {
	local qemu=("$1" qemu-system-common qemu-system-data seabios) lacking
	lacking=$(private apt-get install --simulate --no-install-recommends -t "$suite" "$1" zstd |
		awk '$1 == "Inst" && $2 ~ /^(lib|zlib|zstd)/ { print $2 }')
	# shellcheck disable=SC2086 # one package a word
	private apt-get download -t "$suite" "${qemu[@]/%//$suite}" "busybox-static/$release" $lacking
	unpack root ./*.deb
	rm -rf root/usr/share/doc
}

# fetch_kernel ARCHITECTURE, which is also that of the BusyBox beside its modules.
fetch_kernel() {
	local kernel
	kernel=$(private apt-cache show "linux-image-$1/$suite" |
		sed -nE 's/^Depends:.*(linux-image-[0-9][^ ,]*).*/\1-unsigned/p' | sed -n 1p)
	private apt-get download "$kernel/$suite" "busybox-static/$release"
	unpack kernel ./*.deb
	mkdir -p modules/{bin,lib,proc}
	mv kernel/usr/bin/busybox modules/bin/
	mv kernel/usr/lib/modules modules/lib/
}

# No package's scripts run, so their links and Python's compiled files are made here.
fetch_user_space() {
	private apt-get install --download-only --yes --no-install-recommends "${USER_SPACE[@]}"
	unpack user apt/archives/*.deb
	rm -rf user/usr/share/doc
	ln -s mawk user/usr/bin/awk
	ln -s which.debianutils user/usr/bin/which
	[ ! -x /usr/bin/python3 ] || /usr/bin/python3 -m compileall -q -s user -p / user/usr/lib/python3.*
}

# Decompressing itself would cost the emulated CPU a second at every boot. The setup header gives
# the payload's place (Documentation/arch/x86/boot.rst); its last four bytes are a length.
extract_vmlinux() {
	local image sectors offset length
	image=$(find kernel -type f -name 'vmlinuz*')
	sectors=$(od -An -tu1 -j $((0x1f1)) -N 1 "$image")
	read -r offset length < <(od -An -tu4 -j $((0x248)) -N 8 "$image")
	dd if="$image" of=payload bs=1M iflag=skip_bytes,count_bytes \
		skip=$(((sectors + 1) * 512 + offset)) count=$((length - 4))
	PATH=$PATH:$PWD/root/usr/bin LD_LIBRARY_PATH=$PWD/root/usr/lib/x86_64-linux-gnu \
		zstd -dc <payload >vmlinux || root/bin/busybox xzcat <payload >vmlinux
}

# Drivers for real hardware are most of the package, and most of depmod's time.
index_modules() {
	tree=$(echo modules/lib/modules/*)
	rm -rf "$tree/kernel/sound"
	find "$tree/kernel/drivers" -type f -regextype posix-extended \
		! -regex '.*/drivers/((block|char|net|vhost|virtio)/[^/]*|crypto/ccp/.*)' -delete
	root/bin/busybox depmod -b modules "${tree##*/}"
}

# Puts modules in the initramfs, uncompressed and numbered so that each follows what it needs.
add_modules() {
	local directory=initramfs/$1 name file
	mkdir -p "$directory"
	for name in "${@:2}"; do
		grep -E "^[^:]*/$name\.ko[^:]*:" "$tree/modules.dep" | tr -d : | tr ' ' '\n' | tac ||
			grep -q "/$name\.ko" "$tree/modules.builtin"
	done | awk 'NF && !seen[$0]++ { print 100 + NR, $0 }' | while read -r name file; do
		root/bin/busybox xzcat "$tree/$file" >"$directory/$name-$(basename "$file" .xz)"
	done
}

make_initramfs() {
	mkdir -p initramfs/{bin,dev,machine,proc,sys}
	cp modules/bin/busybox initramfs/bin/
	ln -s busybox initramfs/bin/sh
	add_modules boot-modules "${BOOT_MODULES[@]}" "$@"
	add_modules net-modules virtio_net
	(cd initramfs && find . | ../root/bin/busybox cpio -o -H newc -R 0:0) >base.cpio
}

fetch_x86_64() {
	fetch_qemu qemu-system-x86
	fetch_kernel amd64
	extract_vmlinux
	index_modules
	make_initramfs kvm-amd
}

fetch_arm64() {
	fetch_qemu qemu-system-arm
	update_lists arm64 "$release" "$suite"
	fetch_kernel arm64
	mv kernel/boot/vmlinuz* vmlinux
	index_modules
	make_initramfs virtio_pci virtio_console fuse
	fetch_user_space
}

exec 4>&2
declare -A MEGABYTES=([x86_64]=130 [arm64]=220)
[[ $# -eq 2 && -n ${MEGABYTES[$2]:-} ]] || die "lab-fetch is internal; run tinyvm-lab"
what='the lab'
begin_fetch "$1" "Fetching the lab, once: about ${MEGABYTES[$2]} MB from Debian's mirror into ${1%/*}." \
	'The lab is for trying and testing. It is not a security boundary.'
update_lists amd64 "$release" "$suite"
"fetch_$2"
rm -rf kernel payload initramfs
end_fetch
