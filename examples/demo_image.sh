#!/bin/sh
# demo_image.sh FILE copies scikit-image's astronaut.png to FILE, for `make demo`. It installs nothing and needs no root.
set -u
inside=skimage/data/astronaut.png
scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT

installed() { cp "/usr/lib/python3/dist-packages/$inside" .; }

from_pypi() {
    "${PYTHON:-python3}" -m pip download --no-deps --only-binary :all: --retries 0 --timeout 5 scikit-image &&
        "${PYTHON:-python3}" -m zipfile -e ./*.whl wheel && cp "wheel/$inside" .
}

# With lists of our own, where the system has none.
own_apt() {
    apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Debug::NoLocking=1 -o Acquire::Retries=0 \
        -o Acquire::http::Timeout=5 "$@"
}

from_debian() {
    mkdir -p lists/partial
    apt-get -qq -o Acquire::Retries=0 -o Acquire::http::Timeout=5 download python3-skimage ||
        { own_apt update && own_apt download python3-skimage; }
    dpkg-deb -x ./*.deb package && cp "package/usr/lib/python3/dist-packages/$inside" .
}

from_github() { curl -fsSLO --max-time 10 "https://raw.githubusercontent.com/scikit-image/scikit-image/v0.19.3/$inside"; }

(cd "$scratch" && { installed || from_pypi || from_debian || from_github; }) &&
    mkdir -p "$(dirname "$1")" && mv "$scratch/astronaut.png" "$1"
