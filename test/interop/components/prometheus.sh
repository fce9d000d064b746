# Unpacked rather than installed, so that no service is started.
need apt-get dpkg-deb
(
  cd "$dest" || exit
  apt-get download --quiet 'prometheus=2.42.*' || { apt-get update --quiet && apt-get download --quiet 'prometheus=2.42.*'; }
  dpkg-deb --extract prometheus_*.deb .
  rm prometheus_*.deb
)
expose usr/bin/prometheus usr/bin/promtool
