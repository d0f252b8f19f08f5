# shellcheck shell=bash disable=SC2034
# What ./quickstart, ./run-tests and .ci/run share. They source it in the repository's root.

set -euo pipefail

build=${BUILD:-build}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpushim
PATH=$cache/bin:$PATH

say() { printf '\n== %s\n' "$*" >&2; }

# install_packages LIST...: installs what is missing from tools/packages/LIST.txt.
install_packages() {
    local list package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
    if ! command -v apt-get >/dev/null; then
        say "This system has no apt. Install the equivalents of the packages in tools/packages yourself."
        return
    fi
    for list; do
        while read -r package; do
            dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
                missing+=("$package")
        done < <(grep '^[^#]' "tools/packages/$list.txt")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    # One unreachable source fails the update, yet the others may hold all that is needed.
    "${as_root[@]}" apt-get -qq update || true
    "${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >/dev/null
}

# python_tools NAME[==VERSION]...: installs commands from PyPI into $cache/bin, apart from the system's Python.
python_tools() {
    local tool
    [[ -x $cache/venv/bin/pip ]] || python3 -m venv "$cache/venv"
    "$cache/venv/bin/pip" install --quiet "$@"
    mkdir -p "$cache/bin"
    for tool; do
        ln -sf "../venv/bin/${tool%%=*}" "$cache/bin/"
    done
}

# configure FOLDER [MESON OPTION...]: a new folder wraps CUDA 12 and 13, unless an option says otherwise.
configure() {
    local folder=$1
    shift
    if [[ $(meson --version) == 0.* ]]; then
        say "This system's Meson is older than 1.0. Putting a newer one in $cache/bin"
        python_tools meson
        hash -r
    fi
    if [[ ! -f $folder/build.ninja ]]; then
        say "Configuring $folder. Missing CUDA headers are downloaded once, into $cache"
        meson setup "$folder" -Dheaders=auto,12,13 "$@"
    elif (($#)); then
        meson configure "$folder" "$@"
    fi
}
