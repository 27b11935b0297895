# Says which distribution this machine has. The build and the lab both source it.
# shellcheck shell=bash disable=SC2034

# Sets $manager to apt, dnf, pacman or nothing; $family to debian, ubuntu, fedora, arch or nothing;
# $codename to that of the Debian or Ubuntu release; and $release_name to a word for this release.
# Another distribution's package manager may well be installed, so it goes by os-release.
read_distribution() {
	local ID='' ID_LIKE='' VERSION_ID='' VERSION_CODENAME='' UBUNTU_CODENAME='' DEBIAN_CODENAME=''
	# shellcheck source=/dev/null
	[ ! -r /etc/os-release ] || . /etc/os-release
	case " $ID $ID_LIKE " in
	*' ubuntu '*) family=ubuntu manager=apt ;;
	*' debian '*) family=debian manager=apt ;;
	*' fedora '*) family=fedora manager=dnf ;;
	*' arch '*) family=arch manager=pacman ;;
	*) family='' manager='' ;;
	esac
	codename=${UBUNTU_CODENAME:-${DEBIAN_CODENAME:-$VERSION_CODENAME}}
	release_name=${codename:-$ID$VERSION_ID}
}
