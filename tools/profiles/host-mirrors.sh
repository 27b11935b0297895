#!/usr/bin/env bash
# Prints settings, one "KEY VALUE" a line, that let a guest use this host's apt, npm and pip mirrors.
#
# The tools are asked from the root directory: a project's own settings are the guest's to write.
# User names and passwords in a mirror's address are left out.
set -u
cd / || exit

without_login() { sed -E 's#^(https?://)[^/]*@#\1#'; }

apt_urls() {
	command -v apt-get >/dev/null || return 0
	apt-get indextargets --no-release-info --format "\$(REPO_URI)" 2>/dev/null
}

npm_urls() {
	command -v npm >/dev/null || return 0
	npm config get registry 2>/dev/null
}

# Its help names the index in force, whether that was set or is pip's own default.
pip_urls() {
	local pip
	pip=$(command -v pip3 || command -v pip) || return 0
	COLUMNS=1000 "$pip" install --help 2>/dev/null | grep -e '--index-url' | grep -oE 'https?://[^ )]+' | head -n 1
}

# An allowed name may resolve to a private address only if that address is allowed too.
allow() {
	local host=${1#*://} port=443 address
	host=${host%%/*}
	[[ $1 == http:* ]] && port=80
	[[ $host == *:* ]] && port=${host##*:}
	host=${host%%:*}
	[[ $host =~ ^[A-Za-z0-9][A-Za-z0-9.-]*$ && $port =~ ^[0-9]+$ ]] || return 1
	[[ $host != localhost && $host != 127.* ]] || return 1
	echo "added-allow $host:$port"
	timeout 2 getent ahostsv4 "$host" | cut -d' ' -f1 | sort -u |
		grep -E '^(10|172\.(1[6-9]|2[0-9]|3[01])|192\.168|100\.(6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7]))\.' |
		while read -r address; do echo "added-allow $address:$port"; done
}

# use LISTER [VARIABLE]
use() {
	local url
	"$1" | grep -E '^https?://' | without_login | sort -u | while read -r url; do
		if allow "$url" && [ -n "${2:-}" ]; then
			echo "added-env $2=$url"
		fi
	done
}

{
	use apt_urls &
	use npm_urls npm_config_registry &
	use pip_urls PIP_INDEX_URL &
	wait
} </dev/null | sort -u
