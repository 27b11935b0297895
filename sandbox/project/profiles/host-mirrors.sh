#!/usr/bin/env bash
# Prints settings, one "KEY VALUE" a line, that let a guest use this host's apt, npm and pip mirrors.
#
# A sandbox's start waits for this, so it reads the tools' settings and does not run the tools. It
# reads none of a project's, which are the guest's to write, and passes on no user name or password.
set -u
shopt -s nullglob nocasematch
cd / || exit

PRIVATE='^(10|172\.(1[6-9]|2[0-9]|3[01])|192\.168|100\.(6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7]))\.'
declare -A servers=() settings=()

# Notes a URL's server, and leaves the URL without its login in $plain. Fails if a guest cannot use it.
allow() {
	[[ $1 =~ ^(https?)://([^/]*@)?([a-z0-9][a-z0-9.-]*)(:([0-9]+))?(/.*)?$ ]] || return 1
	local scheme=${BASH_REMATCH[1],,} host=${BASH_REMATCH[3]} port=${BASH_REMATCH[5]}
	plain=$scheme://$host${BASH_REMATCH[4]}${BASH_REMATCH[6]}
	[[ $host != localhost && $host != 127.* ]] || return 1
	[ -n "$port" ] || if [ "$scheme" = http ]; then port=80; else port=443; fi
	servers[$host:$port]=1
}

# pass_on VARIABLE URL...
pass_on() {
	local url usable=()
	for url in "${@:2}"; do
		# npm would fill in ${NAME}, which may well be a token.
		! allow "$url" || [[ $plain == *\$* ]] || usable+=("$plain")
	done
	[ ${#usable[@]} -eq 0 ] || echo "added-env $1=${usable[*]}"
}

# Sets $lines to those of the files that exist, without comments and line ends.
read_lines() {
	local file line
	lines=()
	for file; do
		[[ -f $file && -r $file ]] || continue
		while IFS= read -r line || [ -n "$line" ]; do
			[[ $line =~ ^[[:space:]]*[#\;] ]] || lines+=("${line%$'\r'}")
		done <"$file"
		lines+=('')
	done
}

# Sets $settings from INI files, by SECTION.KEY. A later file wins, and an indented line continues.
read_settings() {
	local line section='' key=''
	settings=()
	read_lines "$@"
	for line in "${lines[@]}"; do
		if [[ $line =~ ^\[(.*)\] ]]; then
			section=${BASH_REMATCH[1]} key=
		elif [[ $line =~ ^[[:space:]]*(@[^=\ ]+|[a-z_-]+)[[:space:]]*(=|:\ )[[:space:]]*(.*) ]]; then
			key=$section.${BASH_REMATCH[1]//_/-}
			settings[$key]=${BASH_REMATCH[3]//[\"\']/}
		elif [[ -n $key && $line == [[:space:]]* ]]; then
			settings[$key]+=$line
		fi
	done
}

# Sets $prefixes to where a program may be installed: above each folder on the PATH that has it.
find_prefixes() {
	local folder folders
	prefixes=()
	IFS=: read -ra folders <<<"$PATH"
	for folder in "${folders[@]}"; do
		[[ $folder != /* || ! -x $folder/$1 ]] || prefixes+=("$folder/..")
	done
}

use_apt_source() {
	local line lines
	if [[ $1 == mirror+file:* ]]; then
		read_lines "${1#*:}"
		for line in "${lines[@]}"; do allow "${line%%[[:space:]]*}"; done
	else
		allow "$1"
	fi
}

use_apt() {
	local line url urls=() enabled=yes
	read_lines /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}
	for line in "${lines[@]}"; do
		if [[ $line =~ ^[[:space:]]*deb[[:space:]]+(\[[^]]*\][[:space:]]*)?([^[:space:]]+) ]]; then
			use_apt_source "${BASH_REMATCH[2]}"
		elif [[ $line == URIs:* ]]; then
			read -ra urls <<<"${line#*:}"
		elif [[ $line == Enabled:*no* ]]; then
			enabled=
		elif [ -z "$line" ]; then
			for url in "${urls[@]}"; do [ -z "$enabled" ] || use_apt_source "$url"; done
			urls=() enabled=yes
		fi
	done
}

# A tool's defaults are left to the image's own tools.
use_npm() {
	local key registry roots
	find_prefixes npm
	roots=("${prefixes[@]/%//lib/node_modules/npm}" "${prefixes[@]/%//share/nodejs/npm}")
	read_settings "${roots[@]/%//npmrc}" /etc/npmrc "${prefixes[@]/%//etc/npmrc}" \
		"${npm_config_globalconfig:-${NPM_CONFIG_GLOBALCONFIG:-}}" \
		"${npm_config_userconfig:-${NPM_CONFIG_USERCONFIG:-${HOME:-}/.npmrc}}"
	for key in "${!settings[@]}"; do
		[[ $key != .@*:registry ]] || allow "${settings[$key]%%[[:space:]]*}"
	done
	registry=${npm_config_registry:-${NPM_CONFIG_REGISTRY:-${settings[.registry]:-}}}
	[ -z "$registry" ] || pass_on npm_config_registry "${registry%%[[:space:]]*}"
}

# pip_setting KEY VARIABLE: sets $words.
pip_setting() { read -ra words <<<"${!2:-${settings[install.$1]:-${settings[global.$1]:-}}}"; }

use_pip() {
	local words
	read_settings /etc/xdg/pip/pip.conf /etc/pip.conf "${HOME:-}/.pip/pip.conf" \
		"${XDG_CONFIG_HOME:-${HOME:-}/.config}/pip/pip.conf" "${PIP_CONFIG_FILE:-}"
	pip_setting trusted-host PIP_TRUSTED_HOST
	[ ${#words[@]} -eq 0 ] || echo "added-env PIP_TRUSTED_HOST=${words[*]}"
	pip_setting extra-index-url PIP_EXTRA_INDEX_URL
	pass_on PIP_EXTRA_INDEX_URL "${words[@]}"
	pip_setting index-url PIP_INDEX_URL
	pass_on PIP_INDEX_URL "${words[@]}"
}

# An allowed name may resolve to a private address only if that address is allowed too.
allow_private_addresses() {
	local address kind
	RES_OPTIONS=attempts:1 getent ahostsv4 "${1%:*}" | while read -r address kind _; do
		[[ $kind != STREAM || ! $address =~ $PRIVATE || $address == "${1%:*}" ]] ||
			echo "added-allow $address:${1##*:}"
	done
}

use_apt
use_npm
use_pip
for server in "${!servers[@]}"; do
	echo "added-allow $server"
	allow_private_addresses "$server" &
done
wait
