# shellcheck shell=sh
# For people: warnings about from
mkdir -p data/private out examples/out "$HOME/tree" "$HOME/.config/egressbox"
echo not-a-real-token >token
cp -r presets lists "$HOME/.config/egressbox"

for policy in examples/api-client examples/coding-agent examples/untrusted-code examples/web-service \
  every-setting routed made/learned; do
  egressbox check --json "$policy.toml"
done
egressbox presets --json anthropic github huggingface openai team mirrors
