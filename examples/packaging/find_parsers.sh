#!/bin/sh
# A build step of the Makefile and of CMakeLists.txt, which finds the parsers that only the command links.
#
#   CC="COMPILER AND FLAGS" find_parsers.sh FOLDER
#
# Writes FOLDER/cflags and FOLDER/libs. Each of libyaml, expat and cJSON is the system's if a program links with it.
# Otherwise it is fetched into FOLDER, once: on Debian and Ubuntu from the system's mirror, with no need for root, and
# elsewhere as the source of its release. One that cannot be had is left out, and the command then names its package.
# libjpeg-turbo only makes the command faster, so it is not fetched; LIBJPEG=0 leaves it out.
set -u
mkdir -p "$1" && folder=$(cd "$1" && pwd) || exit
cflags='' libs=''

YAML_URL=https://github.com/yaml/libyaml/releases/download/0.2.5/yaml-0.2.5.tar.gz
EXPAT_URL=https://github.com/libexpat/libexpat/releases/download/R_2_7_1/expat-2.7.1.tar.gz
CJSON_URL=https://github.com/DaveGamble/cJSON/archive/refs/tags/v1.7.18.tar.gz

# links HEADER FUNCTION FLAGS...: whether a program that names the function builds.
links() {
    printf '#include <stdio.h>\n#include <%s>\nint main(void) { void (*volatile f)(void) = (void (*)(void))%s; return !f; }\n' "$1" "$2" \
        >"$folder/probe.c"
    shift 2
    $CC "$folder/probe.c" "$@" -lm -o "$folder/probe" >/dev/null 2>&1
}

# Runs apt-get with the system's lists, or failing that with lists of our own.
apt_get() {
    apt-get -qq "$@" && return
    set -- -qq -o Dir::State::Lists="$folder/lists" -o Dir::Cache="$folder" -o Debug::NoLocking=1 "$@"
    [ -d "$folder/lists" ] || { mkdir -p "$folder/lists/partial" && apt-get "$1" "$2" "$3" "$4" "$5" "$6" "$7" update; }
    apt-get "$@"
}

# The functions below work in an empty folder, and leave include/ and lib.a there.

# from_package PACKAGE LIBRARY
from_package() {
    apt_get download "$1" && dpkg-deb -x "$1"*.deb . && cp -R usr/include . && cp usr/lib/*/"$2" lib.a &&
        find include -name expat_config.h -exec cp {} include \;
}

unpack() { { curl -fsSL --connect-timeout 20 "$1" || wget -qO- -T 20 -t 1 "$1"; } | tar -xzf - --strip-components=1; }
compile() { $CC -w -c "$@" && ar rcs lib.a ./*.o; }

fetch_libyaml() {
    from_package libyaml-dev libyaml.a && return
    unpack $YAML_URL && compile -Iinclude -D_DEFAULT_SOURCE -DYAML_VERSION_MAJOR=0 -DYAML_VERSION_MINOR=2 \
        -DYAML_VERSION_PATCH=5 -DYAML_VERSION_STRING='"0.2.5"' src/*.c
}

fetch_expat() {
    from_package libexpat1-dev libexpat.a && return
    unpack $EXPAT_URL && mkdir -p include && cp lib/expat.h lib/expat_external.h include &&
        printf '#define %s\n' 'XML_GE 0' 'XML_CONTEXT_BYTES 1024' XML_DEV_URANDOM >lib/expat_config.h &&
        compile -Ilib lib/xmlparse.c lib/xmlrole.c lib/xmltok.c
}

# Debian has no static cJSON, but its source lies beside the package.
unpack_debians_cjson() {
    uri=$(apt_get download --print-uris libcjson-dev | cut -d"'" -f2) && version=${uri##*/libcjson-dev_} &&
        /usr/lib/apt/apt-helper download-file "${uri%/*}/cjson_${version%%-*}.orig.tar.gz" "$PWD/source.tar.gz" &&
        tar -xzf source.tar.gz --strip-components=1
}

fetch_cjson() {
    { unpack_debians_cjson || unpack $CJSON_URL; } && mkdir -p include/cjson && cp cJSON.h include/cjson &&
        compile cJSON.c
}

# find_parser NAME MACRO PACKAGE HEADER FUNCTION LIBRARY
find_parser() {
    own=$folder/$1
    if links "$4" "$5" "-l$6"; then
        cflags="$cflags -D$2" libs="$libs -l$6"
        return
    fi
    if [ ! -d "$own" ]; then
        mkdir "$own" && (cd "$own" && "fetch_$1") >"$own.log" 2>&1
        links "$4" "$5" -isystem "$own/include" "$own/lib.a" ||
            echo "$1 is neither installed nor could it be fetched, so the command will lack it; install $3" >&2
    fi
    if links "$4" "$5" -isystem "$own/include" "$own/lib.a"; then
        cflags="$cflags -D$2 -isystem \"$own/include\"" libs="$libs \"$own/lib.a\""
    fi
}

# A file that would not change keeps its time, so that nothing is built again.
update() { echo "$2" | cmp -s - "$folder/$1" || echo "$2" >"$folder/$1"; }

find_parser libyaml DARKNET_LIBYAML libyaml-dev yaml.h yaml_parser_load yaml
find_parser expat DARKNET_EXPAT libexpat1-dev expat.h XML_StopParser expat
find_parser cjson DARKNET_CJSON libcjson-dev cjson/cJSON.h cJSON_ParseWithLengthOpts cjson
if [ "${LIBJPEG:-1}" != 0 ] && links jpeglib.h jpeg_skip_scanlines -ljpeg; then # only the fork has that function
    cflags="$cflags -DDARKNET_LIBJPEG" libs="$libs -ljpeg"
fi
update libs "$libs"
update cflags "$cflags"
