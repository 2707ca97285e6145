# shellcheck shell=bash
# Cgroups are the one thing of a lab that does not vanish with its namespaces.

unified() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# Where labs keep their cgroups. On v1 that is below the caller's own, so that its limits keep applying.
# On v2 a cgroup that holds processes cannot delegate controllers, so labs live at the top.
cgroup_parents() {
  local controller path
  if unified; then
    echo /sys/fs/cgroup
    return
  fi
  while IFS=: read -r _ controller path; do
    controller=${controller#name=}
    [[ ! -d /sys/fs/cgroup/${controller:-unified} ]] || echo "/sys/fs/cgroup/${controller:-unified}${path%/}"
  done </proc/self/cgroup
}

enter_cgroup() { # NAME
  local parent file
  for parent in $(cgroup_parents); do
    if unified; then
      sed 's/[^ ]*/+&/g' "$parent/cgroup.controllers" >"$parent/cgroup.subtree_control"
    fi
    mkdir -p "$parent/$1"
    if ! unified && [[ -e $parent/cpuset.cpus ]]; then
      for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" >"$parent/$1/$file"; done
    fi
    echo $$ >"$parent/$1/cgroup.procs"
  done
}

mount_cgroups() { # DIR
  local controller dir
  if unified; then
    mount -t cgroup2 cgroup2 "$1"
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs "$1"
  while IFS=: read -r _ controller _; do
    dir=$1/${controller#name=}
    case $controller in
      '') mkdir "${dir}unified" && mount -t cgroup2 cgroup2 "${dir}unified" ;;
      name=*) mkdir "$dir" && mount -t cgroup -o "none,$controller" cgroup "$dir" ;;
      *) mkdir "$dir" && mount -t cgroup -o "$controller" cgroup "$dir" ;;
    esac
  done </proc/self/cgroup
}

remove_cgroup() { # NAME
  local parent
  for parent in $(cgroup_parents); do
    find "$parent/$1" -depth -type d -exec rmdir {} + 2>/dev/null || :
  done
}

# Removes the cgroups of this lab, and of any whose `lab up` was killed before it could.
sweep_cgroups() {
  local parent dir owner
  for parent in $(cgroup_parents); do
    for dir in "$parent"/nodetend-lab-*; do
      owner=${dir##*/nodetend-lab-}
      owner=${owner%%-*}
      if [[ -d $dir && ($owner == "$$" || ! -e /proc/$owner) ]]; then
        remove_cgroup "${dir##*/}"
      fi
    done
  done
}
