#!/usr/bin/env bash
# Gathers a root directory with all that the parts need: tinyvm, the peers, tools and guest images.
#
#   stage.sh BUILD ROOT PART...
set -euo pipefail
shopt -s nullglob
PATH=$PATH:/usr/sbin:/sbin

here=$(dirname "$(realpath "$0")")
build=$1
root=$2
parts=" ${*:3} "

wants() { [[ $parts == *" $1 "* || $parts == *" paper-$1 "* ]]; }

# add_libraries TREE PROGRAM
add_libraries() {
	local library
	for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do
		[[ $library == */ld-linux* ]] && install -D "$library" "$1$library" && continue
		[ -e "$1/usr/lib/${library##*/}" ] || install -D "$library" "$1/usr/lib/${library##*/}"
	done
}

# add_programs TREE NAME...
add_programs() {
	local name path
	for name in "${@:2}"; do
		path=$(type -P "$name") || { echo "make bench: $name is missing; install it" >&2 && exit 1; }
		install -D "$path" "$1/usr/local/bin/${name##*/}"
		add_libraries "$1" "$path"
	done
}

add_base() {
	local applet program
	mkdir -p "$root"/{bin,dev,etc,images,old,opt/tinyvm,proc,results,root,run,sys,tmp,var/tmp}
	install "$(type -P busybox)" "$root/bin"
	for applet in $(busybox --list); do
		[ "$applet" = busybox ] || ln -s busybox "$root/bin/$applet"
	done
	install -d "$root/usr/bin"
	ln -s /bin/busybox "$root/usr/bin/env"
	echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
	touch "$root/etc/resolv.conf"
	add_programs "$root" bash jq ldconfig
	cp -r "$here" "$root/bench"
	cp -a "$build"/{bin,libexec,share} "$root/opt/tinyvm"
	cp "$build"/bench/{pause,serve,firecracker_snapshot} "$root/opt/tinyvm/bin"
	for program in "$build"/libexec/tinyvm/* "$build/bench/pause" "$build/bin/tinyvm-runtime"; do
		add_libraries "$root" "$program"
	done
}

# From PATH, or else the lab's own, which is the distribution's too.
add_qemu() (
	local from labs=("${XDG_CACHE_HOME:-$HOME/.cache}"/tinyvm/lab/tools-*/root) file
	if from=$(type -P qemu-system-x86_64); then
		from=${from%/bin/*}
	# One that came with a C library of its own cannot run beside the machine's programs.
	elif ((${#labs[@]})) && [ ! -e "${labs[-1]}/../lib/libc.so.6" ]; then
		from=${labs[-1]}/usr
		export LD_LIBRARY_PATH=${labs[-1]}/../lib
	else
		return 0
	fi
	add_programs "$root" "$from"/bin/qemu-system-x86_64{,-microvm*}
	for file in qboot.rom pvh.bin linuxboot_dma.bin kvmvapic.bin; do
		[ ! -e "$from/share/qemu/$file" ] || install -D "$from/share/qemu/$file" "$root/opt/qemu/$file"
	done
)

# npm's msb is a Node.js script that starts the real one. Starting Node is not microsandbox's cost.
add_microsandbox() {
	local path found
	path=$(realpath "$(type -P msb)" 2>/dev/null) || return 0
	for found in "${path%/*/*}"/{..,node_modules}/@superradcompany/microsandbox-linux-x64-gnu/bin/msb; do
		[ ! -e "$found" ] || path=$found
	done
	add_programs "$root" "$path"
	for found in "${path%/*}"/{.,../lib}/libkrunfw.so*; do
		install -D "$found" "$root/usr/local/lib/${found##*/}"
	done
}

add_peers() {
	local name
	for name in ${PEERS-qemu kvmtool firecracker microsandbox virtiofsd}; do
		case $name in
		qemu) add_qemu ;;
		kvmtool) ! type -P lkvm >/dev/null || add_programs "$root" lkvm ;;
		firecracker | virtiofsd) ! type -P "$name" >/dev/null || add_programs "$root" "$name" ;;
		microsandbox) add_microsandbox ;;
		*) echo "make bench: PEERS has '$name'; use qemu, kvmtool, firecracker, microsandbox or virtiofsd" >&2 && exit 1 ;;
		esac
	done
}

# A committed repository of small files, a hundred to a directory, as a tar file.
add_repository() (
	local tree=$root/tmp/repository
	mkdir -p "$tree"
	cd "$tree"
	seq -f 'd%.0f' 0 $(((${FILES:-20000} - 1) / 100)) | xargs mkdir
	awk -v count="${FILES:-20000}" 'BEGIN { for (i = 0; i < count; i++) {
		name = "d" int(i / 100) "/f" i; printf "%1000d\n", i >name; close(name) } }'
	# Older than the index, or git would distrust their times and read them all.
	find . -type f -exec touch -d 2020-01-01 {} +
	tar -cf "$1/files.tar" --owner=0 --group=0 -- *
	export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_SYSTEM=/dev/null
	git init -q -b main --template=
	# So that the index stays true of a copy, whose inodes differ.
	git config core.checkStat minimal
	git config core.trustctime false
	git add .
	git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm files
	git repack -adq
	tar -cf "$1/git.tar" --owner=0 --group=0 .git
	rm -rf "$tree"
)

add_images() {
	local overlay=$root/tmp/overlay make_image=$here/../tools/dev/build/busybox-image.sh
	install -D -t "$overlay/sbin" "$build"/bench/bench-{init,flood,stall}
	cp -r "$here/guest" "$overlay/bench"
	"$make_image" "$root/images/boot.img" "$overlay"
	install -D "$root/bin/busybox" "$root/tmp/initramfs/bin/true"
	install -D -t "$root/tmp/initramfs/sbin" "$build/bench/bench-init"
	(cd "$root/tmp/initramfs" && find . | cpio --quiet -o -H newc -R 0:0) >"$root/images/boot.cpio"
	if wants scale; then
		cp --sparse=always "$root/images/boot.img" "$root/images/large.img"
		resize2fs -f "$root/images/large.img" $((10 * $(stat -c %s "$root/images/boot.img") / 1024))K &>/dev/null
	fi
	! wants disk || add_programs "$overlay" fio
	! wants net || add_programs "$overlay" iperf3
	! wants share || add_programs "$overlay" git tar
	! { wants disk || wants net || wants share; } || "$make_image" "$root/images/tools.img" "$overlay"
	rm -rf "$overlay" "$root/tmp/initramfs"
}

# The agent's image, and the tests' mock of its API with the Python that runs it.
add_agent() {
	local library module
	cp --sparse=always "$here/../rootfs.img" "$root/images/agent.img"
	cp -r "$here"/../tests/{agent/mock_api.py,e2e/mocks} "$root/bench"
	library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
	cp -rL --parents /usr/bin/python3 "$library" "$root"
	for module in /usr/bin/python3 "$library"/lib-dynload/*.so; do
		add_libraries "$root" "$module"
	done
}

add_base
add_peers
add_images
! wants net || add_programs "$root" ip iperf3 nsenter unshare
! { wants share || wants project; } || add_repository "$root/images"
! wants project || add_programs "$root" git git-upload-pack
! wants serve || add_programs "$root" curl
! wants runtime || add_programs "$root" runc
! wants agent || add_agent
