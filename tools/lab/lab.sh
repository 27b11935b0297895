#!/usr/bin/env bash
# tinyvm-lab runs a command on an emulated host that has working KVM, as if it were local.
#
# This script gathers the disks, the initramfs and QEMU's arguments, then becomes lab-relay. Every
# temporary file is unlinked by then and lives on as a descriptor, so even SIGKILL leaves nothing.
set -Eeuo pipefail

# Raise it when lab-fetch's result changes.
TOOLS_VERSION=2
# The architecture of the agent in this build. make fills it in.
BUILT_FOR=@ARCH@
DISK_SIZE=128G
MIN_MEM_MIB=256
NOTICE='The lab is for trying and testing. It is not a security boundary.'

usage() {
	cat <<EOF
Usage: tinyvm-lab [OPTIONS] [-- COMMAND...]

Runs COMMAND, or a shell, on an emulated host with working KVM, with the same
directory, files, user and environment. The first run fetches QEMU and a kernel.

  --clock        count instructions as time, one a nanosecond, so that timings repeat
  --mem SIZE     the host's memory, taken only as it is used (default 4G)
  --no-net       give the host no network card
  --publish PORT let this machine's loopback reach that TCP port of the host (repeatable)
  --fresh        start with an empty \$TINYVM_HOME, and throw it away afterwards
  --arch ARCH    the host's architecture: x86_64 or arm64 (default: that of this build)
  --kernel FROM  take the host's kernel from a release, such as sid, or from a directory
  -h, --help     show this text

The exit status is the command's, or 125 if the lab itself fails.
$NOTICE
EOF
}

say() { echo "tinyvm-lab: ${*//[[:cntrl:]]/?}" >&2; }

die() {
	say "$@"
	exit 125
}

# Runs a command quietly. If it fails, dies with WHAT and the last thing that it said.
must() {
	local what=$1 said
	said=$("${@:2}" 2>&1) || die "cannot $what: ${said##*$'\n'}"
}

parse_mem() {
	local -A mib=([m]=1 [g]=1024 [t]=1048576)
	[[ ${1,,} =~ ^([0-9]{1,6})(\.([0-9]{1,3}))?([mgt])(i?b)?$ ]] ||
		die "--mem $1 is not a size; write it like 512M or 4G"
	local thousandths=${BASH_REMATCH[3]}000
	mem_mib=$((10#${BASH_REMATCH[1]}${thousandths:0:3} * ${mib[${BASH_REMATCH[4]}]} / 1000))
	((mem_mib >= MIN_MEM_MIB)) || die "--mem $1 is too small; give at least ${MIN_MEM_MIB}M"
}

parse_arch() {
	case $1 in
	x86_64 | amd64) arch=x86_64 ;;
	arm64 | aarch64) arch=arm64 ;;
	*) die "--arch $1 is unknown; use x86_64 or arm64" ;;
	esac
}

# A word is a release, and anything else a directory.
parse_kernel() {
	kernel_from=$1
	[[ $1 =~ ^[a-z]+(-[a-z]+)?$ ]] && return
	[ -d "$1" ] || die "--kernel $1 is neither a release, such as sid, nor a directory"
	kernel_from=$(readlink -f "$1")
}

parse_publish() {
	if ! [[ $1 =~ ^[1-9][0-9]{0,4}$ ]] || (($1 > 65535)); then
		die "--publish $1 is not a port; give a number from 1 to 65535"
	fi
	forwards+=,hostfwd=tcp:127.0.0.1:$1-:$1
}

parse_options() {
	mode=wall network=yes forwards='' fresh=no mem_mib=4096 arch=$BUILT_FOR kernel_from=''
	while (($#)); do
		case $1 in
		--clock) mode=clock ;;
		--no-net) network=no ;;
		--fresh) fresh=yes ;;
		--mem=* | --arch=* | --kernel=* | --publish=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
		--mem | --arch | --kernel | --publish)
			(($# > 1)) || die "$1 needs a value; see tinyvm-lab --help"
			"parse_${1#--}" "$2"
			shift
			;;
		-h | --help) usage && exit ;;
		--) shift && break ;;
		-*) die "unknown option $1; see tinyvm-lab --help" ;;
		*) break ;;
		esac
		shift
	done
	command=("$@")
	[[ $network = yes || -z $forwards ]] || network=yes forwards+=,restrict=on
}

find_tools() {
	local self prefix=''
	self=$(readlink -f "${BASH_SOURCE[0]}")
	libexec=${self%/*/*}/libexec/tinyvm
	[ -x "$libexec/lab-relay" ] || die "$libexec/lab-relay is missing; build or install tinyvm again"
	agent=$libexec/lab-agent
	[ $arch = $BUILT_FOR ] || agent=${self%/*/*}/$arch/libexec/tinyvm/lab-agent
	[ -x "$agent" ] || die "--arch $arch needs a build for $arch; in tinyvm's source, run: make ARCH=$arch"
	mke2fs=$(PATH=$PATH:/usr/sbin:/sbin:$libexec type -P mke2fs) || die "mke2fs is missing; install e2fsprogs"
	[ -n "${XDG_CACHE_HOME:-}${HOME:-}" ] || die "HOME is not set; set it or XDG_CACHE_HOME"
	cache=${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm/lab
	mkdir -p "$cache" 2>/dev/null || true
	[[ -d $cache && -w $cache ]] || die "cannot write to $cache; set XDG_CACHE_HOME to a place you own"
	cache=$(readlink -f "$cache")
	# The fetched QEMU leans on the machine's libraries, so each release has its own.
	# shellcheck source=tools/lab/distribution.sh
	. "$libexec/lab-distribution"
	read_distribution
	[ $arch = x86_64 ] || prefix=$arch-
	tools=$cache/${prefix}tools-$TOOLS_VERSION-$release_name
	home=$cache/${prefix}home
	[ -d "$tools" ] || "$libexec/lab-fetch" "$tools" $arch || exit
	tools=$(readlink -f "$tools")
}

# A directory is known by its path and the times of its files, so that a new build is noticed.
find_kernel() {
	local name=$kernel_from
	kernel=$tools
	[ -n "$kernel_from" ] || return 0
	if [[ $name == /* ]]; then
		name=$({ find "$name"/{boot,{,usr/}lib/modules} -printf '%p %T@' 2>&1 || true; } | sha256sum | cut -c1-16)
	fi
	kernel=$cache/kernel-$TOOLS_VERSION-$arch-$name
	[ -d "$kernel" ] || "$libexec/lab-fetch" "$kernel" $arch "$tools" "$kernel_from" || exit
}

make_disk() {
	must "make a disk in $cache" "$mke2fs" -q -t ext4 -m 0 -i 131072 \
		-O sparse_super2,^resize_inode -E lazy_itable_init,lazy_journal_init,num_backup_sb=0 \
		"${@:2}" "$1" "$DISK_SIZE"
}

# Descriptor 5 is the disk of TINYVM_HOME, 6 that of TMPDIR, and 9 the lock on the kept disk.
open_disks() {
	make_disk "$work/tmp.img" -O ^has_journal
	exec 6<>"$work/tmp.img" 9>"$home.lock"
	if [ $fresh = no ] && ! flock -n 9; then
		say "another lab is using the kept TINYVM_HOME, so this one gets a throwaway"
		fresh=yes
	fi
	if [ $fresh = yes ]; then
		make_disk "$work/home.img" -O ^has_journal
		exec 5<>"$work/home.img" 9>&-
		home_caching=unsafe
		return
	fi
	if [ ! -e "$home.img" ]; then
		make_disk "$work/home.img" -J size=64
		chmod 600 "$work/home.img"
		mv "$work/home.img" "$home.img"
	fi
	[ -w "$home.img" ] || die "cannot write to $home.img; remove it, or use --fresh"
	exec 5<>"$home.img"
	home_caching=writeback
}

pack_initramfs() (
	cd "$work" &&
		cp "$libexec/lab-init" init &&
		cp "$agent" . &&
		printf '%s\n' "$EUID:$(id -g)" "$HOSTNAME" "$network" \
			"$(readlink -m /etc/resolv.conf)" "$tools" "$kernel" >settings &&
		cp "$kernel/base.cpio" initramfs &&
		printf '%s\n' init lab-agent settings |
		"$tools/root/bin/busybox" cpio -o -H newc -R 0:0 >>initramfs
)

# The kernel's copy of the environment is exact; bash has already added to its own.
write_environment() {
	grep -zvE '^(TINYVM_LAB|TINYVM_HOME|TMPDIR)=' "/proc/$$/environ" || true
	printf '%s\0' "TINYVM_LAB=$mode" TINYVM_HOME=/run/lab/home TMPDIR=/run/lab/tmp
}

# Each sets the board, the CPU and the kernel's arguments. Most of those only skip work that is slow
# to emulate at boot.
describe_x86_64() {
	emulator=qemu-system-x86_64 board=q35,sata=off,smbus=off,i8042=off,vmport=off
	# QEMU does fast string instructions a byte at a time, and the lab clock charges each.
	cpu=max,-erms,-fsrm
	cmdline='console=ttyS0 no_timer_check noreplace-smp'
	# By descriptor, since a list of libraries to preload cannot name a path with a space.
	exec 4<"$libexec/lab-vmrun.so"
	preload=(--preload /proc/self/fd/4)
	# A fifth level of page tables and clearing every allocation only slow the emulator down. The lab
	# clock keeps both, as a real host has them.
	[ $mode = clock ] || cpu+=,-la57 cmdline+=' init_on_alloc=0'
}

describe_arm64() {
	emulator=qemu-system-aarch64 board=virt,virtualization=on,gic-version=3 cpu=neoverse-n1
	cmdline='console=ttyAMA0'
}

# Descriptor 3 is the link, which the relay provides, and 7 is the initramfs.
choose_qemu_arguments() {
	local root=$tools/root disk=if=none,format=raw,discard=unmap,file.locking=off
	local emulator board cpu cmdline preload=()
	"describe_$arch"
	cmdline+=' quiet panic=-1 mitigations=off nokaslr cryptomgr.notests rodata=off'
	# One CPU: with more, QEMU loses or stalls nested guests.
	qemu=(env -u LD_PRELOAD "QEMU_MODULE_DIR=$tools/lib/qemu"
		"$tools/loader/$emulator" --library-path "$tools/lib" "${preload[@]}"
		"$root/usr/bin/$emulator" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios"
		-nodefaults -no-user-config -display none -no-reboot -accel tcg -smp 1
		-M "$board,memory-backend=ram" -cpu "$cpu"
		-object "memory-backend-ram,id=ram,size=${mem_mib}M,reserve=off" -m "${mem_mib}M"
		-kernel "$kernel/vmlinux" -initrd /proc/self/fd/7 -append "$cmdline"
		-chardev 'file,id=console,path=/proc/self/fd/1,append=on' -serial chardev:console
		-chardev 'socket,id=link,fd=3' -device 'virtio-serial-pci,max_ports=2'
		-device 'virtserialport,chardev=link'
		-fsdev 'local,id=machine,path=/,security_model=none,multidevs=remap'
		-device 'virtio-9p-pci,fsdev=machine,mount_tag=machine,ioeventfd=off'
		-drive "$disk,id=home,file=/proc/self/fd/5,cache=$home_caching"
		-device 'virtio-blk-pci,drive=home'
		-drive "$disk,id=tmp,file=/proc/self/fd/6,cache=unsafe" -device 'virtio-blk-pci,drive=tmp')
	[ $mode = wall ] || qemu+=(-icount 'shift=0,sleep=off')
	if [ $network = yes ]; then
		qemu+=(-netdev "user,id=net,net=10.213.0.0/24,ipv6=off$forwards"
			-device 'virtio-net-pci,netdev=net,romfile=')
	fi
}

trap 'die "cannot prepare the lab: $BASH_COMMAND failed"' ERR
parse_options "$@"
find_tools
find_kernel
if ((${#command[@]} == 0)); then
	command=("${SHELL:-/bin/sh}")
	[ ! -t 0 ] || echo "$NOTICE" >&2
fi
work=$(mktemp -d "$cache/run.XXXXXX")
trap 'rm -rf "$work"' EXIT
open_disks
must 'make the initramfs' pack_initramfs
write_environment >"$work/environment"
exec 7<"$work/initramfs" 8<"$work/environment"
rm -rf "$work"
choose_qemu_arguments
exec "$libexec/lab-relay" "$cache/failure.log" /proc/self/fd/8 ${#qemu[@]} "${qemu[@]}" "${command[@]}"
