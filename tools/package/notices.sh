#!/usr/bin/env bash
# Says whose work is inside the built files, under what licence, and where its source is.
#
#   notices.sh KERNEL_CONFIG OUTPUT_DIR
#
# OUTPUT_DIR receives NOTICES, and in licenses/ the texts that this machine has.
set -euo pipefail

config=$1
output=$2

keep_text() {
	[ ! -f "$1" ] || install -D -m 644 "$1" "$output/licenses/$2"
}

# notice NAME LICENCE PLACE UPSTREAM DEBIAN_PACKAGE; without a package, it did not come from one.
notice() {
	local source=''
	# shellcheck disable=SC2016 # dpkg expands these
	[ -z "$5" ] || source=$(dpkg-query -W -f '${source:Package}=${source:Version}\n' "$5" 2>/dev/null | sed 1q) || true
	printf '\n%s\n  Licence: %s\n  In: %s\n  Upstream: %s\n' "$1" "$2" "$3" "$4"
	if [[ $source == ?*=?* ]]; then
		echo "  Source: apt-get source $source"
		keep_text "/usr/share/doc/$5/copyright" "${source%=*}.copyright"
	else
		echo "  Source: not a Debian package; ask whoever built this"
	fi
}

linux=$(sed -n 's/^# Linux\/[^ ]* \([^ ]*\) Kernel Configuration/\1/p' "$config")
linux_package=linux-source-6.12 busybox_package=busybox-static
[ -z "${KERNEL_SOURCE:-}" ] || linux_package=''
[ -z "${BUSYBOX:-}" ] || busybox_package=''

mkdir -p "$output"
keep_text /usr/share/common-licenses/GPL-2 GPL-2
keep_text /usr/share/common-licenses/LGPL-2.1 LGPL-2.1
{
	cat <<-END
		This build of tinyvm contains the following work of others, to which tinyvm adds no patch.
		The licence texts are in licenses/. snapshot.debian.org keeps every version of a Debian
		source package. If you pass this build on, the GPL and the LGPL oblige you to offer that
		source too, and tinyvm's, whose tools/build has the scripts that build and link it.
	END
	notice "Linux $linux" GPL-2.0-only 'share/tinyvm/kernels, each with its config' \
		https://www.kernel.org "$linux_package"
	notice BusyBox GPL-2.0-only share/tinyvm/images/busybox.img https://busybox.net "$busybox_package"
	notice 'The GNU C Library' LGPL-2.1-or-later 'the static programs of bin and libexec, and BusyBox' \
		https://www.gnu.org/software/libc/ libc6-dev
	notice musl MIT share/tinyvm/initramfs.cpio https://musl.libc.org musl-dev
	notice liburing MIT libexec/tinyvm/tinyvm-monitor https://github.com/axboe/liburing liburing-dev
	! grep -qx CONFIG_ARM64=y "$config" || notice libfdt BSD-2-Clause libexec/tinyvm/tinyvm-monitor \
		https://github.com/dgibson/dtc libfdt-dev
	notice xxHash BSD-2-Clause 'bin/tinyvm, lib and libexec/tinyvm/tinyvm-keeper' \
		https://github.com/Cyan4973/xxHash libxxhash-dev
	notice inih BSD-3-Clause 'bin/tinyvm and libexec/tinyvm/tinyvm-keeper' \
		https://github.com/benhoyt/inih libinih-dev
} >"$output/NOTICES"
