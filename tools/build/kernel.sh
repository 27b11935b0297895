#!/usr/bin/env bash
# Builds a guest kernel from unpatched Linux and config fragments, or takes it from the cache.
#
#   kernel.sh OUTPUT_DIR FRAGMENT...
#
# OUTPUT_DIR receives vmlinux, bzImage and config. KERNEL_SOURCE names a tree or a tarball; the
# default is Debian's linux-source-6.12. A tree is only read.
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
		KBUILD_BUILD_TIMESTAMP=1970-01-01 make -s -C "$tree" O="$objects" ARCH=x86_64 "$@"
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

build() {
	echo "Building the $(basename "$output") guest kernel. It takes some minutes, once." >&2
	[ -d "$source" ] || unpack
	mkdir -p "$objects"
	kmake tinyconfig >/dev/null
	echo "$options" >>"$objects/.config"
	kmake olddefconfig 2> >(grep -v 'warning: override:' >&2)
	check_config
	kmake -j"$(nproc)" bzImage
	rm -rf "$result.partial"
	mkdir -p "$result.partial"
	objcopy --strip-all "$objects/vmlinux" "$result.partial/vmlinux"
	cp "$objects/arch/x86/boot/bzImage" "$result.partial/bzImage"
	cp "$objects/.config" "$result.partial/config"
	mv "$result.partial" "$result"
}

[ $# -ge 2 ] || die "usage: kernel.sh OUTPUT_DIR FRAGMENT..."
output=$1
shift
source=${KERNEL_SOURCE:-/usr/src/linux-source-6.12.tar.xz}
[ -e "$source" ] ||
	die "$source does not exist; install linux-source-6.12, or set KERNEL_SOURCE to a tree or a tarball"
source=$(realpath "$source")

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm/kernel
options=$(grep -hE '^(CONFIG_|# CONFIG_\w+ is not set)' "$@")
source_id=$(source_digest)
result=$cache/$({ echo "$source_id $options" && gcc --version; } | digest)
objects=$cache/objects-$source_id-$(basename "$output")
tree=$cache/source-$source_id
[ -d "$source" ] && tree=$source

if [ ! -d "$result" ]; then
	mkdir -p "$cache"
	exec 9>"$objects.lock"
	flock 9
	[ -d "$result" ] || build
fi
mkdir -p "$output"
for file in bzImage config vmlinux; do
	install -m 644 "$result/$file" "$output/$file"
done
