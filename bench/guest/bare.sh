#!/bin/sh
# Does for a peer's guest what tinyvm's init does for its own, then runs one of the scripts here.
#
#   bare.sh SCRIPT ARGUMENT...
set -e

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp
case $1 in
*net)
	ip address add 10.0.2.15/24 dev eth0
	ip link set eth0 up
	ip route add default via 10.0.2.2
	;;
share)
	mount -t virtiofs share "$2"
	;;
esac
script=$1
shift
exec sh "/bench/$script.sh" "$@"
