#!/usr/bin/env bash
# Installs the Debian packages that a kind of work needs, if any are missing.
#
#   packages.sh [--list] GROUP...
#
# --list only names them. SKIP_PACKAGES=1 says that they are there in some other form.
set -euo pipefail

# PACKAGE:COMMAND is left alone when COMMAND is on PATH, wherever it came from.
declare -A TABLE=(
	[build]='gcc binutils make libc6-dev linux-libc-dev musl-tools pkg-config
		linux-source-6.12 flex bison bc perl libelf-dev libssl-dev xz-utils cpio
		liburing-dev libslirp-dev libinih-dev libseccomp-dev libhttp-parser-dev libxxhash-dev
		libarchive-dev libext2fs-dev comerr-dev libjansson-dev zlib1g-dev
		busybox-static e2fsprogs'
	[arm64]='libfdt-dev'
	[cross]='gcc-aarch64-linux-gnu libc6-dev-arm64-cross'
	[test]='libcmocka-dev bats socat iproute2 procps python3 jq tmux curl openssl git
		libfdt-dev device-tree-compiler clang libclang-rt-dev llvm
		skopeo umoci docker-registry zstd'
	[lint]='clang-format clang-tidy shellcheck pyflakes3 libcmocka-dev git'
	[bench]='jq fio iperf3 iproute2 git util-linux'
	[image]='mmdebstrap debian-archive-keyring gpg libdistro-info-perl libdpkg-perl ca-certificates
		mount uidmap fakechroot fakeroot e2fsprogs npm:npm'
)

die() {
	echo "packages.sh: $*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

wanted_packages() {
	local group entry
	for group; do
		for entry in ${TABLE[$group]}; do
			[[ $entry == linux-source-* && -n ${KERNEL_SOURCE:-} ]] && continue
			[[ $entry == *:* ]] && have "${entry#*:}" && continue
			echo "${entry%:*}"
		done
	done
}

# A package can stand in for another, as pkgconf does for pkg-config.
installed_packages() {
	have dpkg-query || return 0
	dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides}\n' |
		sed -n 's/^installed //p' | tr , '\n' | awk 'NF { print $1 }'
}

as_root() {
	echo "+ ${sudo[*]}${sudo[*]:+ }$*" >&2
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive "$@" >&2
}

groups=$(printf '%s\n' "${!TABLE[@]}" | sort | paste -sd' ')
only_list=''
[ "${1:-}" != --list ] || { only_list=yes && shift; }
[ $# -ge 1 ] || die "usage: packages.sh [--list] GROUP...; the groups are: $groups"
for group; do
	[[ -n $group && -n ${TABLE[$group]:-} ]] || die "there is no group '$group'; the groups are: $groups"
done
[ -z "$only_list" ] || { wanted_packages "$@" && exit; }
[ -z "${SKIP_PACKAGES:-}" ] || exit 0

mapfile -t missing < <(wanted_packages "$@" | sort -u | grep -vxFf <(installed_packages))
[ ${#missing[@]} -gt 0 ] || exit 0

have apt-get || die "this machine has no apt; install its equivalents of these Debian packages," \
	"then set SKIP_PACKAGES=1: ${missing[*]}"
by_hand="run as root: apt-get update && apt-get install --no-install-recommends ${missing[*]}"
sudo=()
if [ "$EUID" -ne 0 ]; then
	have sudo || die "packages are missing and there is no sudo; $by_hand"
	echo "Installing missing packages with sudo: ${missing[*]}" >&2
	sudo true || die "packages are missing and sudo was refused; $by_hand"
	# sudo would drop the proxy that apt may need.
	sudo=(sudo ${http_proxy:+--preserve-env=http_proxy} ${https_proxy:+--preserve-env=https_proxy})
fi

# One dead vendor repository fails the update, though Debian's own lists are then good.
as_root apt-get update -qq || true
as_root apt-get install -qq --no-install-recommends -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=300 \
	"${missing[@]}" && exit 0
[[ ${missing[*]} != *linux-source-* ]] || apt-cache show linux-source-6.12 &>/dev/null ||
	die "apt has no linux-source-6.12; enable Debian's security repository," \
		"or set KERNEL_SOURCE to a tree or a tarball of Linux 6.12"
die "apt could not install ${missing[*]}; mend what it reports above, or install them" \
	"some other way and set SKIP_PACKAGES=1"
