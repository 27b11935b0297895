# Says which of this machine's packages a file came from. notices.sh and dist.sh source it.
# shellcheck shell=bash

# shellcheck source=tools/lab/distribution.sh
. "${BASH_SOURCE[0]%/*}/../../lab/distribution.sh"
read_distribution

# Prints the name of the file's package, or fails.
package_of() {
	local path
	path=$(realpath -e "$1" 2>/dev/null) || return
	case $manager in
	# Before Debian 13, dpkg knows some files by their names outside /usr.
	apt) { dpkg-query -S "$path" || dpkg-query -S "${path#/usr}"; } | sed -n '/^diversion/d; s/:.*//p;q' ;;
	dnf) rpm -qf "$path" >/dev/null && rpm -qf --queryformat '%{NAME}\n' "$path" | sed 1q ;;
	pacman) pacman -Qqo "$path" ;;
	esac 2>/dev/null | grep .
}

# Prints how to get the source of a package.
source_of() {
	# shellcheck disable=SC2016 # dpkg expands these
	case $manager in
	apt) dpkg-query -W -f 'apt-get source ${source:Package}=${source:Version}\n' "$1" ;;
	dnf) rpm -q --queryformat 'dnf download --source %{NAME}-%{VERSION}-%{RELEASE}\n' "$1" ;;
	pacman) pacman -Q "$1" | sed -E "s/(.*) (.*)/Arch's package \1, version \2/" ;;
	esac | sed 1q
}

# keep_licence PACKAGE DIRECTORY copies what the package says of its licence.
keep_licence() {
	local file
	for file in "/usr/share/doc/$1/copyright" "/usr/share/licenses/$1"/*; do
		[ ! -f "$file" ] || install -D -m 644 "$file" "$2/$1.${file##*/}"
	done
}
