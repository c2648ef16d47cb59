# shellcheck shell=sh
# For people: reason notes
mkdir -p data/private out "$HOME/tree" "$HOME/.config/egressbox"
cp -r presets lists "$HOME/.config/egressbox"

why() {
  status=0
  egressbox why --json --config every-setting.toml "$@" || status=$?
  echo "{\"status\": $status}"
}
for dest in api.internal:443 api.internal:80 db.internal:6010 db.internal:6011 a.b.cdn.site.test cdn.site.test \
  ads.cdn.site.test www.site.test:25 10.1.2.3:5432 198.51.100.7:8443 udp://ntp.site.test:123 ntp.site.test:123 \
  https://docs.site.test/v1/x 'POST https://docs.site.test/v1/x' xn--bcher-kva.test windows.site.test \
  vault.team.site.test base.site.test; do
  why "$dest"
done
why --addr 10.20.0.1 a.cdn.site.test
why --addr 10.21.0.1 a.cdn.site.test
