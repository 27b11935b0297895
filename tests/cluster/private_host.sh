# shellcheck shell=bash
# Lets engines write where they like. The caller has a mount namespace of its own, and a $work directory.
# shellcheck disable=SC2154

ip link set lo up
mkdir -p "$work"/{etc,etc-work,cache,lib,log}
chmod 711 "$work"
mount -t overlay -o "lowerdir=/etc,upperdir=$work/etc,workdir=$work/etc-work" overlay /etc
mount --bind "$work/cache" /var/cache
mount --bind "$work/lib" /var/lib
mount --bind "$work/log" /var/log
mount --make-rshared /
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
