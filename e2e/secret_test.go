package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const (
	secretValue  = "s3cr3t-value"
	secretMasked = "************"
)

func TestSecretGoesOnlyToItsHostOverTLS(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("curl")
		for _, rules := range []string{"--allow *.site.test", "--allow *:80,443"} {
			far := lab.Watch(t)
			r := b.With("KEY="+secretValue).Sh(rules+" --secret KEY@api.site.test --audit log", `env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /etc/egressbox/*
for url in https://api.site.test https://www.site.test http://api.site.test; do curl -sSf -H "X-Key: $KEY" "$url/$KEY?$KEY" || exit; done`).Exits(0)
			if all := r.Stdout + r.Stderr + b.Read("log"); strings.Contains(all, secretValue) || strings.Contains(all, "PRIVATE KEY") {
				t.Errorf("a secret shows in:\n%s", all)
			}
			for _, seen := range far.Requests() {
				if got := seen.Header.Get("X-Key") == secretValue; got != (seen.TLS && seen.Host == "api.site.test") || strings.Contains(seen.URI, secretValue) {
					t.Errorf("%s: arrived: %+v", rules, seen)
				}
			}
		}
	})
}

func TestSecretFilesAreHiddenInside(t *testing.T) {
	b := box.New(t)
	b.Need("curl")
	b.Write("key.txt", secretValue+"\n")
	b.Write("credentials/KEY", secretValue)
	lab.HandleHTTP(t, "api.site.test", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Key")) })
	const script = `curl -sSf -H "X-Key: $KEY" https://api.site.test/; cat %s 2>/dev/null; true`
	b.Sh("--allow api.site.test --secret KEY@api.site.test=key.txt", fmt.Sprintf(script, "key.txt")).Prints(secretMasked)
	b.With("CREDENTIALS_DIRECTORY="+b.Path("credentials")).
		Sh("--allow api.site.test --secret KEY@api.site.test", fmt.Sprintf(script, "credentials/KEY")).Prints(secretMasked)
}

func TestSecretThatCannotWorkRunsNothing(t *testing.T) {
	b := box.New(t).With("KEY="+secretValue, "EMPTY=")
	for flags, says := range map[string]string{
		"--secret KEY@b.site.test":           "--allow b.site.test",
		"--secret EMPTY@a.site.test":         "EMPTY",
		"--secret UNSET@a.site.test":         "UNSET",
		"--secret KEY@a.site.test=absent":    "absent",
		"--secret KEY@a.site.test --env KEY": "--env",
	} {
		b.Sh("--allow a.site.test "+flags, "echo ran").Misuse(says)
	}
}

// modelAPI answers as the OpenAI and Anthropic APIs do, streaming if asked, with the key it was given.
func modelAPI(w http.ResponseWriter, r *http.Request) {
	key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") + r.Header.Get("X-Api-Key")
	var request struct{ Stream bool }
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || key != secretValue {
		http.Error(w, "{}", http.StatusUnauthorized)
		return
	}
	reply, event := `{"choices": [{"message": {"content": %q}}]}`, `data: {"choices": [{"delta": {"content": %q}}]}`
	if r.URL.Path == "/v1/messages" {
		reply = `{"content": [{"type": "text", "text": %q}]}`
		event = "event: content_block_delta\n" + `data: {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": %q}}`
	}
	if w.Header().Set("Content-Type", "application/json"); !request.Stream {
		fmt.Fprintf(w, reply, key)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, text := range []string{"key", key} {
		fmt.Fprintf(w, event+"\n\n", text)
		w.(http.Flusher).Flush()
	}
}

func TestOpenAIAndAnthropicClientsUseKeysTheyNeverHold(t *testing.T) {
	b := box.New(t).With("OPENAI_API_KEY="+secretValue, "ANTHROPIC_API_KEY="+secretValue)
	lab.HandleHTTP(t, "openai.site.test", modelAPI)
	lab.HandleHTTP(t, "anthropic.site.test", modelAPI)
	b.Write("x.py", `import anthropic, openai
ask = dict(model="m", max_tokens=9, messages=[{"role": "user", "content": "hi"}])
chat = openai.OpenAI(base_url="https://openai.site.test/v1").chat.completions
print(chat.create(**ask).choices[0].message.content, *(e.choices[0].delta.content for e in chat.create(**ask, stream=True)))
messages = anthropic.Anthropic(base_url="https://anthropic.site.test").messages
print(messages.create(**ask).content[0].text, *(e.delta.text for e in messages.create(**ask, stream=True)))
try: openai.OpenAI(base_url="https://openai.site.test/v1").files.list()
except openai.PermissionDeniedError as e: print("egressbox: blocked" in str(e))`)
	b.Run("--allow", "POST https://openai.site.test/v1/chat/completions", "--secret", "OPENAI_API_KEY@openai.site.test",
		"--allow", "anthropic.site.test", "--secret", "ANTHROPIC_API_KEY@anthropic.site.test", "--", box.Venv(t)+"/bin/python", "x.py").
		Prints(strings.Repeat(secretMasked+" key "+secretMasked+"\n", 2) + "True\n")
}
