#!/usr/bin/env bash
# Runs a command in network, mount, PID and cgroup namespaces of its own, where
# podman, containerd and a kubelet cannot touch the host's network, containers
# or kernel settings, and where nothing outlives the command.
set -euo pipefail

node_address=198.18.0.1

# Prints this process's directory in each cgroup hierarchy.
own_cgroups() {
  local mount controllers path
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    # In version 2, a group that holds processes cannot pass controllers on.
    echo /sys/fs/cgroup
    return
  fi
  while IFS=: read -r _ controllers path; do
    mount=/sys/fs/cgroup/${controllers#name=}
    [[ -n $controllers ]] || mount=/sys/fs/cgroup/unified
    [[ ! -d $mount$path ]] || echo "$mount${path%/}"
  done </proc/self/cgroup
}

outside() {
  ((EUID == 0)) || { echo "the container tests need root" >&2; exit 1; }
  scratch=$(mktemp -d)
  mapfile -t groups < <(own_cgroups | sed "s|\$|/controlplane-test-$$|")
  trap 'find "${groups[@]}" -depth -type d -delete; rm -rf "$scratch"' EXIT
  mkdir "${groups[@]}"
  (
    for group in "${groups[@]}"; do
      if [[ -e $group/cpuset.memory_migrate ]]; then
        cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
        cat "$group/../cpuset.mems" >"$group/cpuset.mems"
      fi
      # The group holds a whole cluster, but would weigh as much as one thread.
      [[ ! -e $group/cpu.shares ]] || echo 4096 >"$group/cpu.shares"
      echo "$BASHPID" >"$group/cgroup.procs"
    done
    exec unshare --net --mount --cgroup --pid --fork --kill-child --mount-proc "$0" --inside "$scratch" "$@"
  )
}

mount_cgroups() {
  local mounts dir type options
  mounts=$(awk '$3 ~ /^cgroup2?$/ { print $2, $3, $4 }' /proc/mounts)
  umount --recursive /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r dir type options; do
    mkdir -p "$dir"
    mount -t "$type" -o "$options" "$type" "$dir"
  done <<<"$mounts"
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  fi
}

inside() {
  local scratch=$1 dir setting
  shift
  mount --make-rshared /
  mount_cgroups
  mount -t tmpfs tmpfs /run
  for dir in /etc/cni /opt/cni /var/log /var/lib/{cni,containerd,containers,kubelet}; do
    mkdir -p "$dir" "$scratch$dir"
    mount --bind "$scratch$dir" "$dir"
  done
  # The kubelet insists on these values, which apply to the whole machine.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1; do
    echo "${setting#*=}" >"/run/${setting//\//.}"
    mount --bind "/run/${setting//\//.}" "/proc/sys/${setting%=*}"
  done

  # A bridge with no ports: the default route leads nowhere.
  ip link set lo up
  ip link add node type bridge
  ip address add "$node_address/24" dev node
  ip link set node up
  ip route add default dev node

  mkdir -m 1777 "$scratch/tmp"
  # No exec: as process 1, this shell collects the containers' orphans.
  TMPDIR=$scratch/tmp GOPROXY=off ISOLATED_NODE_ADDRESS=$node_address "$@"
  exit
}

if [[ ${1:-} == --inside ]]; then inside "${@:2}"; else outside "$@"; fi
