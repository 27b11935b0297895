# shellcheck shell=bash
# In a large repository: what the checkpoint adds to a start, and --branch beside git clone.

# shellcheck source=bench/figures.sh
. /bench/figures.sh

mkdir /tmp/repository
cd /tmp/repository
tar -xf /images/files.tar
tar -xf /images/git.tar
options=(--start warm --net none --no-phases)

timed checkpoint "${options[@]}" --workspace --per-project --checkpoint none --label 'no checkpoint' \
	--versus '--checkpoint 4G' --label checkpoint /images/boot.img
medians checkpoint exit_ns 'A live project: spawn to exit of true (target: the checkpoint adds 5 ms)'

timed branch "${options[@]}" --branch --rm --disk-size 16G --label '--branch' /images/boot.img \
	--prepare 'rm -rf /tmp/clone' --command 'git clone -q /tmp/repository /tmp/clone' --label 'git clone'
medians branch exit_ns 'A private copy: spawn to exit of true (target: 2 times git clone)'
rm -rf /tmp/repository /tmp/clone
