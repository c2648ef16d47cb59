# shellcheck shell=sh
# For people: reason
name=reload-${LAB##*/}
echo 'allow = "api.internal:7000"' >live.toml
mkfifo "$HOME/input" "$HOME/output"
egressbox --name "$name" --config live.toml --audit log.jsonl -- cat <"$HOME/input" >"$HOME/output" &
exec 3>"$HOME/input" 4<"$HOME/output"
echo up >&3
read -r _ <&4

echo 'allow = "api.internal:7001"' >live.toml
egressbox reload "$name"
echo 'alow = "api.internal:7001"' >live.toml
egressbox reload "$name" || true
exec 3>&-
wait
cat log.jsonl
