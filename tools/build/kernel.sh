#!/usr/bin/env bash
# Builds a guest kernel from unpatched Linux and config fragments, or takes it from the cache.
#
#   kernel.sh OUTPUT_DIR FRAGMENT...
#
# OUTPUT_DIR receives vmlinux and config, and for x86_64 a bzImage. For arm64, vmlinux is the Image.
# KERNEL_SOURCE names a tree or a tarball; the default is Debian's linux-source-6.12. A tree is only
# read. KERNEL_ARCH is x86_64 or arm64, and a line of a fragment that starts with one of those and a
# colon is for that one alone.
set -euo pipefail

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
	tar -xf "$source" -C "$tree.partial" --strip-components=1 --no-same-owner ||
		die "$source is not a tarball of Linux; set KERNEL_SOURCE to a tree or a tarball"
	mv "$tree.partial" "$tree"
)

kmake() {
	env -u MAKEFLAGS -u MFLAGS -u MAKELEVEL -u CFLAGS -u LDFLAGS -u CC \
		KBUILD_BUILD_USER=tinyvm KBUILD_BUILD_HOST=tinyvm KBUILD_BUILD_VERSION=1 \
		KBUILD_BUILD_TIMESTAMP=1970-01-01 make -s -C "$tree" O="$objects" ARCH="$arch" \
		CROSS_COMPILE="$cross" "$@"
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
	kmake -j"$(nproc)" bzImage
	objcopy --strip-all "$objects/vmlinux" "$1/vmlinux"
	cp "$objects/arch/x86/boot/bzImage" "$1/bzImage"
}

make_arm64() {
	kmake -j"$(nproc)" Image
	cp "$objects/arch/arm64/boot/Image" "$1/vmlinux"
}

build() {
	echo "Building the $name guest kernel. It takes some minutes, once." >&2
	[ -d "$source" ] || unpack
	mkdir -p "$objects"
	kmake tinyconfig >/dev/null
	echo "$options" >>"$objects/.config"
	kmake olddefconfig 2> >(grep -v 'warning: override:' >&2)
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
source=${KERNEL_SOURCE:-/usr/src/linux-source-6.12.tar.xz}
[ -e "$source" ] ||
	die "$source does not exist; install linux-source-6.12, or set KERNEL_SOURCE to a tree or a tarball"
source=$(realpath "$source")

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
mkdir -p "$output"
install -m 644 "$result"/* "$output"
