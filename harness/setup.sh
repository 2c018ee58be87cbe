#!/bin/sh
# Sets up a checkout for `make`: distribution packages, .venv and Gramine.
# Usage: setup.sh run|study|notebook|test|ci [APP]. It says nothing when there is nothing to do.
set -eu
cd "$(dirname "$0")/.."
purpose=$1 app=${2:-}
missing=
PATH=$PATH:/usr/sbin:/sbin:$PWD/.venv/bin
exec >&2

need() { # the package, then the program or file that shows it is there
    command -v "$2" >/dev/null || [ -e "$2" ] || missing="$missing $1"
}

find_python() { # one that has this module
    for python in python3 python3.13 python3.12 python3.11 .venv/packages/usr/bin/python3.1[1-9]; do
        "$python" -c "import sys, $1; sys.exit(sys.version_info < (3, 11))" 2>/dev/null && return
    done
    return 1
}

need gcc cc
need libc6-dev /usr/include/stdio.h
[ -x .venv/bin/pip ] || need hyperfine hyperfine # optional, so asked for once
need strace strace
need redis-server redis-server
need redis-tools redis-benchmark
need libssl-dev /usr/include/openssl/evp.h
case $purpose in test | ci)
    need mount mount
    need skopeo skopeo
    need umoci umoci
    need patchelf patchelf
    need musl-tools musl-gcc
    ;;
esac
if [ "$purpose" = ci ]; then # servers that `make test` should not put on anyone's own machine
    need memcached memcached
    need libmemcached-tools memcslap
    need openssh-server sshd
    need tcsh tcsh
    need hyperfine hyperfine
    need slurm-wlm slurmctld
    need munge munged
    need apt-utils apt-ftparchive
    need gnupg gpg
    need nginx nginx
    need wrk wrk
    need apache2-utils ab
    need hey hey
    need curl curl
    need sqlite3 sqlite3
    need sysbench sysbench
    need mariadb-server-core mariadbd
    need mariadb-client mariadb-admin
    need nodejs node
    need chromium chromium
    need postgresql pgbench
fi
[ -x .venv/bin/pip ] || find_python ensurepip || missing="$missing python3-venv"

may_be_root() { # without trying a password, which sudo would report of one who has no right to it
    [ "$(id -u)" = 0 ] && return
    command -v sudo >/dev/null &&
        { sudo -n true 2>/dev/null || id -Gn | grep -qE '(^| )(sudo|admin|wheel)( |$)'; }
}

install_missing() {
    [ -n "$missing" ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Going on without these, as Debian names them:$missing"
        return
    fi
    # shellcheck disable=SC2086
    if may_be_root; then harness/packages.sh install $missing; else harness/packages.sh unpack .venv $missing; fi ||
        echo "That failed. Going on; install them by hand for the parts that need them:$missing"
}
install_missing

make_venv() { # an unpacked ensurepip would look for its wheel in /usr
    for wheel in .venv/packages/usr/share/python-wheels/pip-*.whl; do :; done
    if [ -f "$wheel" ] && find_python venv; then
        "$python" -m venv --without-pip .venv
        .venv/bin/python "$wheel/pip" install --quiet --disable-pip-version-check --no-index "$wheel"
    elif find_python ensurepip; then
        "$python" -m venv .venv
    else
        echo "exitcost needs Python 3.11 or later with venv. Put one on PATH, and run this again."
        exit 1
    fi
}

install() { # a name for the stamp, then pip's arguments
    stamp=.venv/installed-$1
    shift
    wanted=$(cat pyproject.toml requirements*.txt | cksum)
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    echo "Installing into .venv: $*"
    .venv/bin/pip install --quiet --disable-pip-version-check "$@"
    echo "$wanted" >"$stamp"
}

[ -x .venv/bin/pip ] || make_venv
install run -r requirements.txt -e .
case $purpose in
test | ci)
    install test -r requirements-dev.txt
    install parser --no-deps intel-sgx-ra==2.3.3 # its pin on cryptography is older than ours
    ;;
notebook) install notebook -c requirements.txt -e '.[notebook]' ;;
esac
if [ -n "$app" ]; then
    missing=$(.venv/bin/exitcost packages -- "$app" | sed 's/^/ /')
    install_missing
fi
# Only a target that measures something needs Gramine. The tests never fetch it.
if [ "$purpose" = study ] || { [ "$purpose" = run ] && [ -n "$app" ]; }; then
    command -v gramine-sgx >/dev/null || .venv/bin/exitcost install-gramine --link-into .venv/bin
fi
