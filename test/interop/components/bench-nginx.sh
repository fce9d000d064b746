# nginx and wrk, as this Debian release has them. They are unpacked, not installed, so no service starts.
need apt-get dpkg-deb
(
  cd "$dest" || exit
  apt-get download -qq nginx wrk libluajit-5.1-2 || die "run apt-get update first"
  for package in *.deb; do
    dpkg-deb --extract "$package" .
  done
)
cat >"$dest/wrk" <<EOF
#!/bin/sh
LD_LIBRARY_PATH="$(dirname "$dest"/usr/lib/*/libluajit-5.1.so.2)" exec "$dest/usr/bin/wrk" "\$@"
EOF
chmod +x "$dest/wrk"
expose usr/sbin/nginx wrk
