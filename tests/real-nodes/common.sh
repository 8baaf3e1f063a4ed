# shellcheck shell=bash
# The settings and helpers that all parts of the suite share. The caller sets HERE to the folder of this file.

export HERE
export REPOSITORY=${HERE%/tests/real-nodes}
# Node N has the address $NET.N and the pod range 10.244.N.0/24. Both exist only in the cluster's own namespaces.
export NET=10.200.0
# As in a compact OpenShift cluster, the masters are also the workers.
export MASTERS='1 2' INFRA='3 4'
export NODES="$MASTERS $INFRA"
# The only node of a second cluster, which also has that cluster's control plane in its network.
export SECOND=5
export BUSYBOX=localhost/busybox:1
# The infra nodes lack this image, so a pod that needs it cannot start there.
export MASTERS_ONLY_IMAGE=localhost/masters-only:1

die() {
  echo "real-nodes: $*" >&2
  exit 2
}

# retry SECONDS COMMAND...: repeats the command until it succeeds. At the deadline, it prints the last output and fails.
retry() {
  local limit=$1 deadline=$((SECONDS + $1)) output
  shift
  until output=$("$@" 2>&1); do
    if ((SECONDS >= deadline)); then
      printf 'after %s s, this still fails: %s\n%s\n' "$limit" "$*" "$output" >&2
      return 1
    fi
    sleep 1
  done
}

# Prints the folder of this process's cgroup in each hierarchy.
own_cgroups() {
  local _ name path
  while IFS=: read -r _ name path; do
    name=${name#name=}
    [[ ! -d /sys/fs/cgroup/${name:-unified} ]] || echo "/sys/fs/cgroup/${name:-unified}${path%/}"
  done </proc/self/cgroup
}

make_cgroup() {
  local file
  mkdir "$1"
  # A new cpuset has no CPUs and no memory, so no process could enter it.
  [[ ! -e $1/cpuset.cpus ]] || for file in cpuset.cpus cpuset.mems; do cat "$1/../$file" >"$1/$file"; done
}
