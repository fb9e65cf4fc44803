#!/usr/bin/env bash
# Puts one of the benchmark's peers into .tools/bin, without root and without starting a service.
# Usage: test/bench/install.sh nginx|haproxy
set -euo pipefail

tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
name=${1:?name a peer}
mkdir -p "$tools/bin"

# Debian's nginx lacks keepalive_min_timeout (1.27.4), without which a reload can lose a request.
nginx() {
	command -v micromamba >/dev/null && rm -rf "$tools/conda/nginx" &&
		micromamba create --quiet --yes --prefix "$tools/conda/nginx" --channel conda-forge nginx=1.31.1 >/dev/null &&
		ln -sfn ../conda/nginx/sbin/nginx "$tools/bin/nginx"
}

# The package is unpacked together with those of its libraries that this machine lacks.
haproxy() {
	local root=$tools/haproxy libraries deb
	command -v apt-get >/dev/null && rm -rf "$root" && mkdir "$root" && cd "$root" || return 1
	mapfile -t libraries < <(apt-get install --simulate --no-install-recommends haproxy | awk '$1 == "Inst" && $2 ~ /^lib/ {print $2}')
	apt-get download -qq -o APT::Sandbox::User="$(id -un)" haproxy "${libraries[@]}" || return 1
	for deb in *.deb; do
		dpkg-deb --extract "$deb" . && rm "$deb" || return 1
	done
	cat >"$tools/bin/haproxy" <<-'END'
		#!/bin/sh
		root=$(dirname "$0")/../haproxy
		LD_LIBRARY_PATH=$root/usr/lib/$(uname -m)-linux-gnu exec "$root/usr/sbin/haproxy" "$@"
	END
	chmod +x "$tools/bin/haproxy" && "$tools/bin/haproxy" -v >/dev/null
}

echo "Fetching $name into .tools/bin" >&2
case $name in
nginx) nginx || need="micromamba, or nginx 1.27.4 or later" ;;
haproxy) haproxy || need="apt-get with fresh package lists, or HAProxy 2.6 or later" ;;
*) need="to be nginx or haproxy" ;;
esac
if [ -n "${need-}" ]; then
	echo "Cannot get $name: this needs $need. Link one of your own as .tools/bin/$name, and run make again." >&2
	exit 1
fi
