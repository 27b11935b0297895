#!/usr/bin/env bash
# Packs a build as tinyvm_VERSION_ARCH.deb in the current directory. It needs no root.
#
#   deb.sh BUILD VERSION
#
# DEBFULLNAME and DEBEMAIL name the maintainer.
set -euo pipefail
umask 022

build=$1
version=$2

if ! hash dpkg-deb dpkg-shlibdeps 2>/dev/null; then
	echo "deb.sh: dpkg-shlibdeps is missing; install dpkg-dev, or use make install" >&2
	exit 1
fi
architecture=$(dpkg --print-architecture)
output=$PWD/tinyvm_${version}_$architecture.deb
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/tinyvm

DESTDIR=$root PREFIX=/usr "$(dirname "$0")/install.sh" install "$build"
cd "$root"
rm usr/share/tinyvm/manifest
cp usr/share/doc/tinyvm/{NOTICES,copyright}
gzip -9n usr/share/man/man*/*
strip --strip-debug usr/lib/libtinyvm.a
dynamic=()
while IFS= read -r file; do
	readelf -h "$file" &>/dev/null || continue
	strip --strip-unneeded "$file"
	[[ $(readelf -d "$file") != *NEEDED* ]] || dynamic+=("$root/$file")
done < <(find usr/bin usr/libexec usr/lib -type f ! -name '*.a')
chmod 644 usr/lib/libtinyvm.so.0

mkdir DEBIAN
echo "libtinyvm 0 tinyvm (>= $version)" >DEBIAN/shlibs
echo 'activate-noawait ldconfig' >DEBIAN/triggers
find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums
install /dev/stdin DEBIAN/postinst <<-'END'
	#!/bin/sh
	# The image is mostly zeros, and dpkg cannot unpack holes.
	fallocate --dig-holes "$DPKG_ROOT/usr/share/tinyvm/images/busybox.img" 2>/dev/null || true
END
printf 'Source: tinyvm\n\nPackage: tinyvm\nArchitecture: any\n' >"$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O -xtinyvm "${dynamic[@]}")
built_using=$(sed -n 's/^  Source: apt-get source \(.*\)=\(.*\)/\1 (= \2)/p' usr/share/doc/tinyvm/NOTICES)
cat >DEBIAN/control <<END
Package: tinyvm
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-tinyvm} <${DEBEMAIL:-tinyvm@localhost}>
Installed-Size: $(du -sk --apparent-size usr | cut -f1)
Depends: ${libraries#shlibs:Depends=}, e2fsprogs
Recommends: ca-certificates, debian-archive-keyring, skopeo
Suggests: libinih-dev
Built-Using: ${built_using//$'\n'/, }
Section: admin
Priority: optional
Description: KVM microVM sandboxes, without root or a daemon
 The tinyvm command and libtinyvm, with guest kernels, a BusyBox image, and
 tinyvm-lab, which emulates a KVM host on machines that are not one.
END
dpkg-deb --root-owner-group -Zzstd --build . "$output" >/dev/null
echo "${output##*/}"
