#!/usr/bin/env bash
# Installs the packages that a kind of work needs, if any are missing, with apt, dnf or pacman.
#
#   packages.sh [--list] GROUP...
#
# packages.txt has the groups. --list only names their packages. SKIP_PACKAGES=1 says that they are
# there in some other form.
set -euo pipefail

TABLE=${BASH_SOURCE[0]%/*}/packages.txt
declare -A COLUMN=([apt]=2 [dnf]=3 [pacman]=4)

# shellcheck source=tools/lab/distribution.sh
. "${BASH_SOURCE[0]%/*}/../../lab/distribution.sh"

die() {
	echo "packages.sh: $*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints each package of the groups once. One that is optional keeps its question mark.
wanted_packages() {
	local entry
	awk -v groups=" $* " -v column="${COLUMN[${manager:-apt}]}" \
		'index(groups, " " $1 " ") && $column != "-" { print $column }' "$TABLE" |
		tr , '\n' | sort -u | while read -r entry; do
		[[ $entry == linux-source-* && -n ${KERNEL_SOURCE:-} ]] && continue
		[[ $entry == *:* ]] && have "${entry#*:}" && continue
		echo "${entry%:*}"
	done
}

# Each manager has the same four parts: which of some packages are missing, whether the repositories
# have one, the command that refreshes their lists, and the command that installs. One package can
# stand in for another, as pkgconf does for pkg-config.

apt_missing() {
	printf '%s\n' "$@" | grep -vxFf <(dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides}\n' |
		sed -n 's/^installed //p' | tr , '\n' | awk 'NF { print $1 }') || true
}
apt_offers() { [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]; }
use_apt() {
	refresh=(apt-get update -qq)
	install=(apt-get install -qq --no-install-recommends -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=300)
	by_hand='apt-get update && apt-get install --no-install-recommends'
}

dnf_missing() {
	local package
	for package; do
		rpm --quiet -q --whatprovides "$package" || echo "$package"
	done
}
dnf_offers() { dnf -q info "$1" &>/dev/null; }
use_dnf() { install=(dnf install -q -y --setopt=install_weak_deps=False) by_hand='dnf install'; }

# Its lists are not refreshed: on Arch that is safe only together with an upgrade of everything.
pacman_missing() { pacman -T "$@" || true; }
pacman_offers() { pacman -Si "$1" &>/dev/null; }
use_pacman() { install=(pacman -S --needed --noconfirm) by_hand='pacman -Syu --needed'; }

# Sets $missing.
find_missing() {
	local wanted package
	wanted=$(wanted_packages "$@")
	missing=()
	[ -n "$wanted" ] || return 0
	# shellcheck disable=SC2086 # one package a word
	for package in $("${manager}_missing" ${wanted//\?/}); do
		if ! grep -qxF "$package?" <<<"$wanted" || "${manager}_offers" "$package"; then
			missing+=("$package")
		fi
	done
}

as_root() {
	echo "+ ${sudo[*]}${sudo[*]:+ }$*" >&2
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive "$@" >&2
}

become_root() {
	local way_out="run as root: $by_hand ${missing[*]}"
	have sudo || die "packages are missing and there is no sudo; $way_out"
	echo "Installing missing packages with sudo: ${missing[*]}" >&2
	sudo true || die "packages are missing and sudo was refused; $way_out"
	# sudo would drop the proxy that the package manager may need.
	sudo=(sudo ${http_proxy:+--preserve-env=http_proxy} ${https_proxy:+--preserve-env=https_proxy})
}

groups=$(awk '/^[a-z]/ { print $1 }' "$TABLE" | sort -u | paste -sd' ')
only_list=''
[ "${1:-}" != --list ] || { only_list=yes && shift; }
[ $# -ge 1 ] || die "usage: packages.sh [--list] GROUP...; the groups are: $groups"
for group; do
	[[ $group != *' '* && " $groups " == *" $group "* ]] ||
		die "there is no group '$group'; the groups are: $groups"
done
read_distribution
[ -z "$only_list" ] || { wanted_packages "$@" | tr -d '?' && exit; }
[ -z "${SKIP_PACKAGES:-}" ] || exit 0

[ -n "$manager" ] || die "this distribution has none of apt, dnf and pacman; install its equivalents" \
	"of these Debian packages, then set SKIP_PACKAGES=1: $(wanted_packages "$@" | grep -v '?' | paste -sd' ')"
for group; do
	[[ $manager == apt || " cross image engines hosts " != *" $group "* ]] ||
		die "the packages for '$group' come only with apt; do this on Debian, or in a Debian container"
done

refresh=() sudo=()
"use_$manager"
find_missing "$@"
[ ${#missing[@]} -gt 0 ] || exit 0
[ "$EUID" -eq 0 ] || become_root
if [ ${#refresh[@]} -gt 0 ]; then
	# One dead vendor repository fails this, though the distribution's own lists are then good.
	as_root "${refresh[@]}" || true
	find_missing "$@"
fi
as_root "${install[@]}" "${missing[@]}" ||
	die "$manager could not install them; mend what it reports above and run as root:" \
		"$by_hand ${missing[*]}; or install them some other way and set SKIP_PACKAGES=1"
