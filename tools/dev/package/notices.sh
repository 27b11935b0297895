#!/usr/bin/env bash
# Says whose work is inside the built files, under what licence, and where its source is.
#
#   notices.sh KERNEL_CONFIG OUTPUT_DIR
#
# OUTPUT_DIR receives NOTICES, and in licenses/ the texts that this machine has.
set -euo pipefail

config=$1
output=$2

# shellcheck source=tools/dev/package/origin.sh
. "${BASH_SOURCE[0]%/*}/origin.sh"

# keep_text NAME FILE... copies the first that this distribution has.
keep_text() {
	local file
	for file in "${@:2}"; do
		[ ! -f "$file" ] || { install -D -m 644 "$file" "$output/licenses/$1" && return; }
	done
}

# notice NAME LICENCE PLACE UPSTREAM FILE [SOURCE]: FILE is one that the build took from that work,
# and SOURCE says where the source is if that is in no package.
notice() {
	local package source=${6:-not from a package; ask whoever built this}
	if package=$(package_of "$5"); then
		source=$(source_of "$package")
		keep_licence "$package" "$output/licenses"
	fi
	printf '\n%s\n  Licence: %s\n  In: %s\n  Upstream: %s\n  Source: %s\n' "$1" "$2" "$3" "$4" "$source"
}

linux=$(sed -n 's/^# Linux\/[^ ]* \([^ ]*\) Kernel Configuration/\1/p' "$config")
linux_source=$("${BASH_SOURCE[0]%/*}/../build/kernel-source.sh")
upstream=''
[ -n "${KERNEL_SOURCE:-}" ] || upstream="upstream's ${linux_source##*/}"

mkdir -p "$output"
keep_text GPL-2 /usr/share/common-licenses/GPL-2 /usr/share/licenses/{spdx/GPL-2.0-only.txt,gcc/COPYING,busybox/LICENSE}
keep_text LGPL-2.1 /usr/share/common-licenses/LGPL-2.1 /usr/share/licenses/{spdx/LGPL-2.1-or-later.txt,glibc/COPYING.LIB}
{
	cat <<-END
		This build of tinyvm contains the following work of others, to which tinyvm adds no patch.
		The licence texts are in licenses/. snapshot.debian.org keeps every version of a Debian
		source package. If you pass this build on, the GPL and the LGPL oblige you to offer that
		source too, and tinyvm's, whose tools/dev/build has the scripts that build and link it.
	END
	notice "Linux $linux" GPL-2.0-only 'share/tinyvm/kernels, each with its config' \
		https://www.kernel.org "$linux_source" "$upstream"
	notice BusyBox GPL-2.0-only share/tinyvm/images https://busybox.net \
		"$(PATH=$PATH:/usr/sbin command -v "${BUSYBOX:-busybox}")"
	notice 'The GNU C Library' LGPL-2.1-or-later 'the static programs of bin and libexec, and BusyBox' \
		https://www.gnu.org/software/libc/ /usr/include/stdio.h
	notice musl MIT 'share/tinyvm/initramfs.cpio and images/pod.img' https://musl.libc.org "$(command -v musl-gcc)"
	notice libseccomp LGPL-2.1-only bin/tinyvm-runtime https://github.com/seccomp/libseccomp /usr/include/seccomp.h
	notice liburing MIT libexec/tinyvm/tinyvm-monitor https://github.com/axboe/liburing \
		/usr/include/liburing.h
	! grep -qx CONFIG_ARM64=y "$config" || notice libfdt BSD-2-Clause libexec/tinyvm/tinyvm-monitor \
		https://github.com/dgibson/dtc /usr/include/libfdt.h
	notice xxHash BSD-2-Clause 'bin, lib and libexec/tinyvm' \
		https://github.com/Cyan4973/xxHash /usr/include/xxhash.h
	notice inih BSD-3-Clause 'bin and libexec/tinyvm' \
		https://github.com/benhoyt/inih /usr/include/ini.h
	notice Jansson MIT 'bin, lib/libtinyvm.a and libexec/tinyvm' \
		https://github.com/akheron/jansson /usr/include/jansson.h
	printf '\n%s\n' 'xterm.js and its fit addon'
	printf '  %s\n' 'Licence: MIT, in share/tinyvm/page/xterm.LICENSE' 'In: share/tinyvm/page, if the page was built' \
		'Upstream: https://github.com/xtermjs/xterm.js'
} >"$output/NOTICES"
