#!/bin/sh
# Usage: prepare.sh PYTHON_VERSION [SYSTEM_PACKAGE]...
# Make an empty venv, from that Python if the base image has it and else from the one that it has.
set -eu
version=$1
shift

find_python() { command -v "python$version" || command -v python3; }

python=$(find_python) && "$python" -c 'import ensurepip' 2>/dev/null || set -- "$@" python3-venv
# Triton compiles against Python's headers, which a distribution's Python keeps in another package.
case "$python $*" in /usr/bin/*g++*) set -- "$@" python3-dev ;; esac

if [ $# -gt 0 ] && ! dpkg -s "$@" >/dev/null 2>&1; then
    if command -v apt-get >/dev/null; then
        apt-get -q update
        DEBIAN_FRONTEND=noninteractive apt-get -q install -y --no-install-recommends "$@"
        rm -rf /var/lib/apt/lists/*
    else
        echo "This base image has no apt-get, so it must bring its own equivalents of: $*"
    fi
fi
"$(find_python)" -m venv /opt/reprobundle/env
