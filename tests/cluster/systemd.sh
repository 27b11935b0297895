#!/usr/bin/env bash
# systemd with its bus and no other unit. The caller gives it pid, mount and cgroup namespaces of its own.
set -euo pipefail

umount /sys/fs/cgroup
mount -t cgroup2 cgroup /sys/fs/cgroup
mkdir -p /run/systemd /run/dbus
mount -t tmpfs systemd /run/systemd
mount -t tmpfs dbus /run/dbus
mkdir /run/dbus/units
cd /run/dbus/units
printf '%s\n' '[Unit]' DefaultDependencies=no '[Socket]' ListenStream=/run/dbus/system_bus_socket >dbus.socket
printf '%s\n' '[Unit]' DefaultDependencies=no Requires=dbus.socket After=dbus.socket '[Service]' \
	'ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation' >dbus.service
container=test SYSTEMD_UNIT_PATH=$PWD:/run/systemd/transient SYSTEMD_GENERATOR_PATH=/none exec /lib/systemd/systemd --unit dbus.service
