#!/usr/bin/env bash
# Packs a build as a tarball that runs where it is unpacked, with no package installed.
#
#   dist.sh BUILD LAUNCHER LIBRARY TARBALL
#
# The static programs need nothing. Each dynamic one moves to lib/tinyvm, beside this machine's loader
# and every library that it loads, and a copy of LAUNCHER takes its place. So do mke2fs and skopeo,
# which the importer runs. LIBRARY is a libtinyvm.so that looks in lib/tinyvm for what it needs.
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

HERE=$(realpath "${BASH_SOURCE[0]%/*}")
# shellcheck source=tools/dev/package/origin.sh
. "$HERE/origin.sh"

die() {
	echo "dist.sh: $*" >&2
	exit 1
}

loader_of() { readelf -l "$1" 2>/dev/null | sed -n 's/.*program interpreter: \(.*\)]/\1/p'; }

# take FILE NAME copies a file of this machine into the bundle, and notes where it came from.
take() {
	[ ! -e "$bundle/$2" ] || return 0
	install -m 755 "$1" "$bundle/$2"
	echo "$(package_of "$1" || echo -) $2" >>"$work/taken"
}

take_libraries() {
	local library path
	while read -r library _ path _; do
		[[ $path == /* ]] || die "${1##*/} needs $library, which this machine lacks"
		take "$path" "$library"
	done < <(ldd "$1" | grep -v '^\s*/' | grep -F ' => ')
}

# Gives a program in the bundle its loader, its libraries and its launcher.
add_launcher() {
	local name=$1
	take "$(loader_of "$bundle/$name")" ld.so
	take_libraries "$bundle/$name"
	ln -s ../ld.so "$bundle/loader/$name"
	install -m 755 "$launcher" "$top/libexec/tinyvm/$name"
}

bundle_own_programs() {
	local file
	for file in "$top"/bin/* "$top"/libexec/tinyvm/*; do
		readelf -h "$file" &>/dev/null || continue
		strip --strip-debug "$file"
		[ -n "$(loader_of "$file")" ] || continue
		mv "$file" "$bundle"
		add_launcher "${file##*/}"
		# Where some static library is missing, the command is dynamic too.
		[ -e "$file" ] || ln -s "../libexec/tinyvm/${file##*/}" "$file"
	done
}

bundle_other_programs() {
	take "$(type -P mke2fs)" mke2fs
	add_launcher mke2fs
	take "$(type -P skopeo)" skopeo-bundled
	if [ -n "$(loader_of "$bundle/skopeo-bundled")" ]; then
		add_launcher skopeo-bundled
	else
		mv "$bundle/skopeo-bundled" "$top/libexec/tinyvm"
	fi
	install -m 755 "$HERE/skopeo.sh" "$top/libexec/tinyvm/skopeo"
}

add_notices() {
	local docs=$top/share/doc/tinyvm package files
	printf '\nlib/tinyvm holds unchanged files of these packages. Their licences are in licenses/.\n'
	awk '{ files[$1] = files[$1] " " $2 } END { for (each in files) print each files[each] }' "$work/taken" |
		sort | while read -r package files; do
		if [ "$package" = - ]; then
			printf '\nNo package\n  In: %s\n  Source: ask whoever built this\n' "$files"
			continue
		fi
		printf '\n%s\n  In: %s\n  Source: %s\n' "$package" "$files" "$(source_of "$package")"
		keep_licence "$package" "$docs/licenses"
	done
	# Debian's copyright files refer to these.
	[ ! -d /usr/share/common-licenses ] || cp -L /usr/share/common-licenses/* "$docs/licenses"
}

[ $# -eq 4 ] || die "usage: dist.sh BUILD LAUNCHER LIBRARY TARBALL"
build=$1 launcher=$2 library=$3 tarball=$4
hash mke2fs skopeo 2>/dev/null || die "mke2fs or skopeo is missing; run: tools/dev/build/packages.sh build dist"
name=$(basename "$tarball" .tar.xz)
work=$(mktemp -d)
trap 'rm -rf "$work" "$tarball.partial"' EXIT
top=$work/$name
bundle=$top/lib/tinyvm

mkdir "$top"
cp -R --sparse=always "$build"/{bin,include,lib,libexec,share} "$top"
cp "$HERE/../../../README.md" "$top"
ln -s share/doc/tinyvm "$top/docs"
install -m 644 "$library" "$top/lib/libtinyvm.so.0"
strip --strip-debug "$top"/lib/libtinyvm.{so.0,a}
mkdir -p "$bundle/loader"
bundle_own_programs
bundle_other_programs
take_libraries "$top/lib/libtinyvm.so.0"
add_notices >>"$top/share/doc/tinyvm/NOTICES"
chmod -R u=rwX,go=rX "$top"
tar -cS --sort=name --owner=0 --group=0 --numeric-owner -C "$work" "$name" |
	xz -T0 >"$tarball.partial"
mv "$tarball.partial" "$tarball"
echo "$tarball"
