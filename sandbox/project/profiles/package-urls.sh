#!/bin/sh
# Runs in a guest, or in an image that is being made. Prints the URLs that its package tools use.
set +e
has() { command -v "$1" >/dev/null; }

# `make rootfs.img` has asked already.
! cat /etc/tinyvm/package-urls 2>/dev/null || exit 0
{
	# shellcheck disable=SC2016 # This is apt's variable.
	! has apt-get || apt-get indextargets --no-release-info --format '$(REPO_URI)'
	! has apk || cat /etc/apk/repositories
	! has dnf || sed -n 's/^\(baseurl\|metalink\|mirrorlist\) *= *//p' /etc/yum.repos.d/*.repo
	! has pacman || pacman-conf Server
	! has npm || npm config get registry
	! has go || go env GOPROXY GOSUMDB | tr ',|' '[\n*]' | sed '/:\/\//!s|^\(.*\..*\)|https://\1|'
	! has gem || gem sources --list
	if has pip3; then
		pip3 config list | sed -n "s/^[a-z]*\.\(extra-\)\?index-url='\(.*\)'/\2/p" | sed 's/\\n/\n/g'
		# The default index keeps its files on a second host.
		pip3 config list | grep -q '\.index-url=' || python3 -c '
from pip._internal.models.index import PyPI
print(PyPI.url, "https://" + PyPI.file_storage_domain, sep="\n")'
	fi
} 2>/dev/null | sort -u
