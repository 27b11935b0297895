#!/usr/bin/env bash
# Copies a build to $DESTDIR$PREFIX and lists what it copied there, or removes what is listed.
#
#   install.sh install BUILD
#   install.sh uninstall
#
# $RELINK is the command that makes the static library's one object.
set -euo pipefail
umask 022

MANIFEST=share/tinyvm/manifest
root=${DESTDIR:-}${PREFIX%/}

die() {
	echo "install.sh: $*" >&2
	exit 1
}

# Directories that other software shares stay, even if they are empty.
remove_listed() {
	local file own
	while IFS= read -r file; do
		rm -f "$root/$file"
	done <"$root/$MANIFEST"
	rm "$root/$MANIFEST"
	for own in libexec share share/doc; do
		[ ! -d "$root/$own/tinyvm" ] || find "$root/$own/tinyvm" -type d -empty -delete
	done
}

make_archive() {
	local text=${PREFIX//\\/\\\\}
	sh -c "$RELINK \"\$@\"" sh "-DTINYVM_PREFIX=\"${text//\"/\\\"}\"" -o "$work/libtinyvm.o"
	objcopy --wildcard --keep-global-symbol='tinyvm_*' "$work/libtinyvm.o"
	ar rcs "$work/libtinyvm.a" "$work/libtinyvm.o"
}

# Each file is new, so that sandboxes which are running keep the old one.
copy_listed() {
	local file from
	while IFS= read -r file; do
		from=$build/$file
		[ "$file" != lib/libtinyvm.a ] || from=$work/libtinyvm.a
		mkdir -p "$root/${file%/*}"
		cp -P --remove-destination --sparse=always "$from" "$root/$file"
		[ -L "$from" ] || chmod u=rwX,go=rX "$root/$file"
	done <"$root/$MANIFEST"
}

[[ $PREFIX == /* ]] || die "PREFIX is '$PREFIX'; give an absolute path"
if [ "$1" = install ]; then
	build=$2
	[ ! "$build" -ef "$root" ] || die "$root is the build itself; give another PREFIX"
	if ! mkdir -p "$root/${MANIFEST%/*}" 2>/dev/null || [ ! -w "$root/${MANIFEST%/*}" ]; then
		die "cannot write to $root; use sudo, or PREFIX=\$HOME/.local"
	fi
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	make_archive
	[ ! -f "$root/$MANIFEST" ] || remove_listed
	mkdir -p "$root/${MANIFEST%/*}"
	(cd "$build" && find bin include lib libexec share ! -type d | LC_ALL=C sort) >"$root/$MANIFEST"
	copy_listed
else
	[ -f "$root/$MANIFEST" ] || die "make install has put nothing in $root; give the same PREFIX and DESTDIR"
	remove_listed
fi
if [[ $EUID = 0 && ($root = /usr || $root = /usr/local) ]]; then
	ldconfig
fi
