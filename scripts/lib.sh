# shellcheck shell=bash
# What the scripts share: steps, a cache outside the tree, and ways to fill it.

# Not under a home: when root runs the tests, the lab's ordinary user reads from it too.
cache=/var/tmp/egressbox-test-$(id -u)
PATH=$PATH:/usr/sbin:/sbin
umask 022

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

has go || die "Go is not on PATH; go.mod names the version"
[ -e "$cache" ] || mkdir "$cache"
if [ -L "$cache" ] || [ ! -O "$cache" ]; then
  die "$cache is not yours; have it removed"
fi

# check_steps STEP...: a step is a function step_STEP of the script.
check_steps() {
  local step
  for step; do
    declare -F "step_$step" >/dev/null ||
      die "no step \"$step\"; choose from: $(compgen -A function step_ | cut -d_ -f2- | xargs)"
  done
}

# run_steps STEP...: run them all, and exit if any has failed.
run_steps() {
  local step began failed=()
  for step; do
    say "== $step"
    began=$SECONDS
    "step_$step" || failed+=("$step")
    say "$step took $((SECONDS - began)) s"
  done
  [ ${#failed[@]} = 0 ] || die "FAILED: ${failed[*]}"
  say "passed: $*"
}

# provide PACKAGE:PROBE...: where PROBE, a program or a path pattern, is absent, install
# the Debian package as root, or name it. Fails if any is still missing.
provide() {
  local entry missing=()
  for entry; do
    has "${entry#*:}" || compgen -G "${entry#*:}" >/dev/null || missing+=("${entry%%:*}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" = 0 ] && has apt-get; then
    say "installing ${missing[*]}"
    apt_install "${missing[@]}" && return
  fi
  say "missing; on Debian or Ubuntu: sudo apt-get install ${missing[*]}"
  return 1
}

# The tests start their own servers, so a package's must start neither now nor at boot.
apt_install() (
  policy=/usr/sbin/policy-rc.d
  if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
  fi
  export DEBIAN_FRONTEND=noninteractive
  log=$cache/apt.log
  apt-get update >"$log" 2>&1 || say "apt-get update failed; trying the lists at hand"
  apt-get -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "$@" >>"$log" 2>&1 || {
    tail "$log" >&2
    exit 1
  }
  has systemctl || exit 0
  for package; do
    case $package in
    nginx-light) systemctl disable nginx.service ;;
    postgresql) systemctl disable postgresql.service ;;
    openssh-server) systemctl disable ssh.service ssh.socket ;;
    esac >>"$log" 2>&1 || say "could not disable the service of $package; see $log"
  done
)

# venv DIR REQUIREMENT...: make a virtual environment, unless DIR holds just that already.
# It uses the system's interpreter, which every user can run.
venv() {
  local dir=$1
  shift
  if [ "$(cat "$dir/requirements" 2>/dev/null)" = "$*" ] && "$dir/bin/python" -c ''; then
    return
  fi
  say "installing $* into $dir"
  /usr/bin/python3 -m venv --clear "$dir" &&
    "$dir/bin/pip" install --quiet --disable-pip-version-check "$@" &&
    echo "$*" >"$dir/requirements"
}

# test_venv provides the environment that box.Venv returns. Upper bounds only keep out a
# new major version; the oldest supported Python needs older releases than the newest.
test_venv() {
  venv "$cache/venv" 'requests<3' 'httpx[http2]<1' 'numpy<3' 'openai<4' 'anthropic<3' 'grpcio<2' 'huggingface_hub<3' 'uv<1'
}

# test_tools provides the programs that box.Tools returns. The tests play the agents' APIs, so their versions are fixed.
test_tools() {
  local dir=$cache/tools
  local wanted=(pnpm@10 @openai/codex@0.177.3 @anthropic-ai/claude-code@2.1.358 @google/gemini-cli@0.72.0)
  [ "$(cat "$dir/requirements" 2>/dev/null)" != "${wanted[*]}" ] || return 0
  say "installing ${wanted[*]} into $dir"
  rm -rf "$dir"
  # Of the install scripts only this one is needed: it puts the program of this platform in place.
  npm install --global --prefix "$dir" --ignore-scripts --no-audit --no-fund --loglevel error "${wanted[@]}" >&2 &&
    node "$dir/lib/node_modules/@anthropic-ai/claude-code/install.cjs" &&
    echo "${wanted[*]}" >"$dir/requirements"
}

# test_debian provides what box.Debian returns: a Debian root as a tar, and a flat apt repository of
# packages that the root lacks. An ordinary user needs subordinate ids, or else fakechroot.
test_debian() {
  local dir=$cache/debian suite=bookworm included=ca-certificates,python3,python3-pip offered='cron sudo redis-server'
  local recipe="$suite $included $offered" mirror
  [ "$(cat "$dir/requirements" 2>/dev/null)" != "$recipe" ] || return 0
  provide mmdebstrap:mmdebstrap fakechroot:fakechroot fakeroot:fakeroot dpkg-dev:dpkg-scanpackages \
    debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg || return
  say "building a Debian root in $dir, once"
  rm -rf "$dir"
  mkdir -p "$dir/repository"
  # Off Debian there is none, and mmdebstrap uses its default.
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  # shellcheck disable=SC2016 # the hooks' shell expands them
  offered=$offered mmdebstrap --quiet --variant=apt --include="$included" \
    --aptopt='Acquire::Check-Valid-Until "false"' --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='mkdir "$1/repository" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq install --download-only \
      -o APT::Sandbox::User=root -o Dir::Cache::Archives="$1/repository" $offered' \
    --customize-hook='rm -r "$1/repository/partial" "$1/repository/lock"' \
    --customize-hook="sync-out /repository $dir/repository" \
    --customize-hook='rm -r "$1/repository" && : >"$1/etc/apt/sources.list" && : >"$1/etc/resolv.conf"' \
    "$suite" "$dir/root.tar" ${mirror:+"$mirror"} >&2 &&
    (cd "$dir/repository" && dpkg-scanpackages . | sed 's|^Filename: ./|Filename: |' >Packages) &&
    echo "$recipe" >"$dir/requirements"
}

# go_tool PACKAGE VERSION: build a Go program into the cache, unless it is there, and print its path.
go_tool() {
  local name=${1##*/}
  local dir=$cache/$name-$2
  if [ ! -x "$dir/$name" ]; then
    say "building $name $2, once"
    GOBIN=$dir go install "$1@$2" || return
  fi
  echo "$dir/$name"
}

apidiff() {
  local program
  program=$(go_tool golang.org/x/exp/cmd/apidiff v0.0.0-20261211212107-2c960c75c82f) || return
  CGO_ENABLED=0 "$program" "$@"
}
