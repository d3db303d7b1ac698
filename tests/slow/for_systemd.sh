#!/bin/sh
# Runs a command where it can boot a systemd that changes nothing on the machine: in namespaces of
# its own, under a new cgroup that is removed afterwards.
set -eu

if [ $$ != 1 ]; then
    group=$(awk '$3 == "cgroup2" { print $2; exit }' /proc/mounts)
    group=$group$(sed -n 's/^0:://p' /proc/self/cgroup)/podyard-test-$$
    mkdir "$group"
    trap 'find "$group" -depth -type d -exec rmdir {} +' EXIT
    trap 'exit 130' INT TERM
    sh -c 'echo $$ > "$0/cgroup.procs" && exec "$@"' "$group" \
        unshare --mount --net --pid --cgroup --uts --ipc --fork --kill-child --mount-proc sh "$0" "$@"
    exit
fi

ip link set lo up
mount --no-mtab -t tmpfs tmpfs /run
mount --no-mtab -t sysfs sysfs /sys
mount --no-mtab -t cgroup2 cgroup2 /sys/fs/cgroup

# Not exec: as process 1, this shell reaps orphans.
"$@"
