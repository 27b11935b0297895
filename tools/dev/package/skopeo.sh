#!/bin/sh
# Runs the tarball's skopeo. That refuses to work without a signature policy, which its package would
# have installed. So where the machine has none, it gets the packages' default: accept any image.
[ -e "${HOME:-}/.config/containers/policy.json" ] || [ -e /etc/containers/policy.json ] ||
	set -- --insecure-policy "$@"
exec "${0%/*}/skopeo-bundled" "$@"
