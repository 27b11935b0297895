#!/usr/bin/env bash
# Builds a guest kernel from unpatched Linux and config fragments, or takes it from the cache.
#
#   kernel.sh OUTPUT_DIR FRAGMENT...
#
# OUTPUT_DIR receives vmlinux and config, and for x86_64 a bzImage. For arm64, vmlinux is the Image.
# kernel-source.sh finds the source; a tree is only read. KERNEL_ARCH is x86_64 or arm64, and a line
# of a fragment that starts with one of those and a colon is for that one alone.
set -euo pipefail

HERE=${BASH_SOURCE[0]%/*}
# For the unpacked source and one kernel's objects.
NEEDED_MIB=1500
PROGRESS_EVERY_S=20
# About how many files each kernel compiles for x86-64.
declare -A FILE_COUNT=([default]=1050 [min]=650 [containers]=1250)

die() {
	echo "kernel.sh: $*" >&2
	exit 1
}

digest() { sha256sum | cut -c1-16; }

# A tarball is known by its bytes, a tree by the names, sizes and times of its files.
source_digest() {
	if [ -d "$source" ]; then
		find "$source" -name .git -prune -o -type f -printf '%P %s %T@\n' | LC_ALL=C sort | digest
	else
		digest <"$source"
	fi
}

# Kernels that are built at the same time share the tree.
unpack() (
	exec 8>"$tree.lock"
	flock 8
	[ -d "$tree" ] && return
	rm -rf "$tree.partial"
	mkdir -p "$tree.partial"
	echo "Unpacking $source." >&2
	# One driver's register lists are a third of the tree.
	XZ_OPT=-T0 tar -xf "$source" -C "$tree.partial" --strip-components=1 --no-same-owner \
		--exclude='*/drivers/gpu/drm/amd/include' ||
		die "$source is not a tarball of Linux; set KERNEL_SOURCE to a tree or a tarball"
	mv "$tree.partial" "$tree"
)

# Neither the huge pages for the compiler's heap nor these two flags change the code. They save time.
kmake() {
	env -u MAKEFLAGS -u MFLAGS -u MAKELEVEL -u CFLAGS -u LDFLAGS -u CC -u V \
		GLIBC_TUNABLES=glibc.malloc.hugetlb=1 KCFLAGS='-w -pipe' \
		KBUILD_BUILD_USER=tinyvm KBUILD_BUILD_HOST=tinyvm KBUILD_BUILD_VERSION=1 \
		KBUILD_BUILD_TIMESTAMP=1970-01-01 make --no-print-directory -C "$tree" O="$objects" \
		ARCH="$arch" CROSS_COMPILE="$cross" "$@"
}

# Counts the files that Kbuild names, and says now and then how far it is.
show_progress() {
	local verb count=0 shown_s=$SECONDS total=${FILE_COUNT[$name]:-}
	while read -r verb _; do
		[ "$verb" != CC ] || count=$((count + 1))
		((SECONDS - shown_s >= PROGRESS_EVERY_S)) || continue
		shown_s=$SECONDS
		printf '  The %s kernel: %d%s files in %d:%02d\n' "$name" $count "${total:+ of about $total}" \
			$((SECONDS / 60)) $((SECONDS % 60)) >&2
	done
}

check_machine() {
	local free_mib
	"$HERE/check-host.sh" gcc "${cross}gcc" flex bison bc perl xz gelf.h
	free_mib=$(df -Pm "$cache" | awk 'NR == 2 { print $4 }')
	[[ -d $tree || $free_mib -ge $NEEDED_MIB ]] ||
		die "a kernel needs $NEEDED_MIB MiB in $cache, which has $free_mib; make room, or set XDG_CACHE_HOME"
}

# Kconfig silently drops an option whose dependencies are unmet.
check_config() {
	local line name
	while read -r line; do
		case $line in
		CONFIG_*) grep -qxF "$line" "$objects/.config" ;;
		*) name=${line#\# } && ! grep -q "^${name%% *}=" "$objects/.config" ;;
		esac || die "this kernel source does not honour: $line"
	done <<<"$options"
}

make_x86_64() {
	kmake -j"$(nproc)" bzImage | show_progress
	objcopy --strip-all "$objects/vmlinux" "$1/vmlinux"
	cp "$objects/arch/x86/boot/bzImage" "$1/bzImage"
}

make_arm64() {
	kmake -j"$(nproc)" Image | show_progress
	cp "$objects/arch/arm64/boot/Image" "$1/vmlinux"
}

build() {
	check_machine
	echo "Building the $name guest kernel. It takes some minutes, once." >&2
	[ -d "$source" ] || unpack
	mkdir -p "$objects"
	kmake tinyconfig >/dev/null
	echo "$options" >>"$objects/.config"
	kmake -s olddefconfig 2> >(grep -v 'warning: override:' >&2)
	check_config
	rm -rf "$result.partial"
	mkdir -p "$result.partial"
	"make_$arch" "$result.partial"
	cp "$objects/.config" "$result.partial/config"
	# The same kernel may have been built meanwhile, under another name.
	mv -T "$result.partial" "$result" 2>/dev/null || { [ -d "$result" ] && rm -rf "$result.partial"; }
}

[ $# -ge 2 ] || die "usage: kernel.sh OUTPUT_DIR FRAGMENT..."
output=$1
shift
source=$("$HERE/kernel-source.sh")

native=$(uname -m | sed s/aarch64/arm64/)
arch=${KERNEL_ARCH:-$native} cross='' name=$(basename "$output")
[ "$arch" = "$native" ] || cross=aarch64-linux-gnu- name=$arch-$name

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm/kernel
options=$(sed "s/^$arch: //" "$@" | grep -E '^(CONFIG_|# CONFIG_\w+ is not set)')
source_id=$(source_digest)
result=$cache/$({ echo "$source_id $options" && "${cross}gcc" --version; } | digest)
objects=$cache/objects-$source_id-$name
tree=$cache/source-$source_id
[ -d "$source" ] && tree=$source

if [ ! -d "$result" ]; then
	mkdir -p "$cache"
	exec 9>"$objects.lock"
	flock 9
	[ -d "$result" ] || build
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$output"
cp "$result"/* "$work"
if [ "$arch" = x86_64 ]; then
	# Not in the temporary folder, which may forbid programs.
	gcc -O2 -o "$output/skip_padding" "$HERE/skip_padding.c"
	"$output/skip_padding" "$work/vmlinux"
	rm "$output/skip_padding"
fi
install -m 644 "$work"/* "$output"
