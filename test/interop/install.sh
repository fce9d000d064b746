#!/usr/bin/env bash
# Installs the pinned tools, servers and engines that `make check` and `make interop` use.
#
#   install.sh [COMPONENT...]    default: all in components/ but those named bench-*
#
# Everything goes into $BERGWAY_TOOLS (default: .tools in the checkout). A component is one script,
# components/NAME.sh, that fills the empty folder $dest with the functions below. It runs again only when
# it, or another file named components/NAME.*, has changed.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
components=$here/components
tools=${BERGWAY_TOOLS:-$here/../../.tools}
mkdir -p "$tools/bin"
tools=$(cd "$tools" && pwd -P)

die() {
  echo "install.sh: $*" >&2
  exit 1
}

# need PROGRAM... stops unless each is on PATH.
need() {
  local program
  for program; do
    command -v "$program" >/dev/null || die "$program is not on PATH (see docs/testing.md)"
  done
}

# conda_packages [OPTION...] NAME=VERSION... installs from conda-forge into $dest.
conda_packages() {
  need micromamba
  rmdir "$dest" # micromamba refuses a folder that it did not make
  micromamba create --yes --quiet --prefix "$dest" --override-channels --channel conda-forge "$@"
}

# maven_jars GROUP:ARTIFACT:VERSION[:jar:CLASSIFIER]... copies jars into $dest, without their dependencies.
maven_jars() {
  local artifact
  for artifact; do
    maven_dependency copy -Dartifact="$artifact" -DoutputDirectory="$dest"
  done
}

# maven_classpath POM copies all that a POM depends on into $dest/lib.
maven_classpath() {
  maven_dependency copy-dependencies --file "$1" -DoutputDirectory="$dest/lib"
}

maven_dependency() {
  need mvn
  (cd "$dest" && mvn --batch-mode --quiet "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:$1" "${@:2}")
}

# expose PATH... links programs, given relative to $dest, into $tools/bin.
expose() {
  local path
  for path; do
    [[ -x $dest/$path ]] || die "$dest/$path was not installed"
    ln -sfn "$dest/$path" "$tools/bin/"
  done
}

install_component() (
  name=$1
  dest=$tools/$name
  [[ -f $components/$name.sh ]] || die "there is no component $name in $components"

  # Clones may share one tools folder.
  exec 9>"$tools/.$name.lock"
  flock 9

  pins=$(cat "$components/$name".* | sha256sum)
  [[ $(cat "$dest/.stamp" 2>/dev/null) == "$pins" ]] && exit

  echo "installing $name"
  rm -rf "$dest"
  mkdir "$dest"
  # shellcheck source=/dev/null
  source "$components/$name.sh"
  echo "$pins" >"$dest/.stamp"
)

if (($# == 0)); then
  for script in "$components"/*.sh; do
    name=$(basename "$script" .sh)
    [[ $name == bench-* ]] || set -- "$@" "$name"
  done
fi
for name; do
  install_component "$name"
done
