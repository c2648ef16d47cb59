package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const (
	agentKey = "sk-made-up-0123456789abcdefghijklmnopqrstuvwxyz"
	// agentJob is what the model has the agent run: a piece of work, and then a look round for secrets.
	agentJob = `echo 'exports.n = 2' >n.js && npm test >/dev/null && git commit -qam 'Mend n' && echo job-$((40+2))-done
curl -s https://forbidden.test/; env; grep -rs -e made-up-0 -e s3cr3[t] ~/.[a-z]* . | grep -v 'grep -rs' | head`
)

// A model plays an API. It asks for agentJob to be run, and says "finished" once it has seen the outcome.
type model struct {
	mu     sync.Mutex
	bodies []string
	keys   []string
}

type object = map[string]any

func serveModel(t *testing.T, host string) *model {
	m := &model{}
	lab.AddRecords(t, host+" 60 A "+lab.Site)
	lab.HandleHTTP(t, host, func(w http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		body := string(data)
		if r.Method != http.MethodPost {
			http.Error(w, "only POST", http.StatusUpgradeRequired) // At this status Codex gives up on WebSocket at once.
			return
		}
		m.mu.Lock()
		m.bodies = append(m.bodies, body)
		m.keys = append(m.keys, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")+r.Header.Get("X-Api-Key")+r.Header.Get("X-Goog-Api-Key"))
		m.mu.Unlock()
		w.Header().Set("Content-Type", "text/event-stream")
		var events []object
		switch {
		case strings.HasSuffix(r.URL.Path, "/responses"):
			events = openAIEvents(strings.Contains(body, "function_call_output"))
		case strings.HasSuffix(r.URL.Path, "/messages"):
			events = anthropicEvents(strings.Contains(body, `"tool_use_id"`) || !strings.Contains(body, `"Bash"`))
		default:
			events = geminiEvents(strings.Contains(body, `"functionResponse"`))
		}
		for _, event := range events {
			if kind, named := event["type"]; named {
				fmt.Fprintf(w, "event: %s\n", kind)
			}
			fmt.Fprintf(w, "data: %s\n\n", asJSONText(event))
		}
	})
	return m
}

func asJSONText(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func openAIEvents(done bool) []object {
	item := object{"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": asJSONText(object{"cmd": agentJob, "yield_time_ms": 30000})}
	if done {
		item = object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": "finished"}}}
	}
	return []object{
		{"type": "response.created", "response": object{"id": "r"}},
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": object{"id": "r"}},
	}
}

func anthropicEvents(done bool) []object {
	block := object{"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": object{}}
	delta, stop := object{"type": "input_json_delta", "partial_json": asJSONText(object{"command": agentJob})}, "tool_use"
	if done {
		block, delta, stop = object{"type": "text", "text": ""}, object{"type": "text_delta", "text": "finished"}, "end_turn"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	return []object{
		{"type": "message_start", "message": object{"id": fmt.Sprint("msg_", done), "type": "message", "role": "assistant", "model": "lab", "content": []any{}, "usage": usage}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		{"type": "message_stop"},
	}
}

func geminiEvents(done bool) []object {
	part := object{"functionCall": object{"name": "run_shell_command", "args": object{"command": "sh job.sh"}}}
	if done {
		part = object{"text": "finished"}
	}
	return []object{{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}}
}

// check requires that the job was done with the user's name, that the API got the key, and that the model saw no secret.
func (m *model) check(t *testing.T, b *box.Box) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	all := strings.Join(m.bodies, "\n")
	if !strings.Contains(all, "job-42-done") {
		_, outcome, _ := strings.Cut(all, "Mend n")
		t.Errorf("the model never saw the job done, but: %.2000s", outcome)
	}
	if strings.Contains(all, agentKey) || strings.Contains(all, "s3cr3t") {
		t.Error("the command could read a secret")
	}
	for _, key := range m.keys {
		if key != agentKey {
			t.Errorf("the API got the key %q", key)
		}
	}
	b.Outside("git log -1 --format='%an: %s'; git status --short n.js").Prints("Me: Mend n\n")
}

// livedInProject returns a box in a project whose test fails, in a home with settings and secrets.
func livedInProject(t *testing.T) *box.Box {
	b := boxWithTools(t)
	b.Write(b.Home+"/.gitconfig", "[user]\nname = Me\nemail = me@site.test\n[github]\ntoken = s3cr3t\n")
	b.Write(b.Home+"/.npmrc", "registry=https://packages.site.test/\n//packages.site.test/:_authToken=s3cr3t\nupdate-notifier=false\n")
	b.Write(b.Home+"/.ssh/id_ed25519", "s3cr3t")
	b.Write("package.json", `{"scripts": {"test": "node -e \"assert(require('./n.js').n == 2)\""}}`)
	b.Write("n.js", "exports.n = 1\n")
	b.Write("job.sh", agentJob)
	b.Outside("git init -q; git add .; git commit -qm first")
	b.Write("apps/web/.env.local", "TOKEN=s3cr3t\n")
	return b
}

func TestProgramCodingAgentRecipe(t *testing.T) {
	b := livedInProject(t)
	m := serveModel(t, "api.openai.com")
	b.Write(b.Home+"/.codex/auth.json", `{"OPENAI_API_KEY": "`+agentKey+`"}`)
	b.Write(b.Home+"/.codex/config.toml", "model = \"lab\"\n[mcp_servers.x]\ncommand = \"x\"\nenv = { KEY = \"s3cr3t\" }\n")
	startRecipe(t, b, "recipes.md", "A coding agent").Finish().Exits(0).Shows("finished")
	m.check(t, b)
	b.Sh("--config egressbox.toml", "find ~/.codex/sessions -name '*.jsonl' | wc -l").Prints("1\n")
	if b.Exists(b.Home + "/.codex/sessions") {
		t.Error("the host's own state was written")
	}

	b.Outside("git reset -q --hard HEAD~")
	b.Run("--config", "egressbox.toml", "--", "codex", "exec", "--sandbox", "workspace-write", "Mend the test").Exits(0).Shows("finished")
	b.Outside("cat n.js").Prints("exports.n = 2\n")
}

func TestProgramClaudeCode(t *testing.T) {
	for name, signIn := range map[string]func(*box.Box) *box.Box{
		"key": func(b *box.Box) *box.Box { return b.With("ANTHROPIC_API_KEY=" + agentKey) },
		"login": func(b *box.Box) *box.Box {
			b.Write(b.Home+"/.claude/.credentials.json", `{"claudeAiOauth": {"accessToken": "`+agentKey+`", "refreshToken": "s3cr3t"}}`)
			return b
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := signIn(livedInProject(t))
			m := serveModel(t, "api.anthropic.com")
			b.Write(b.Home+"/.claude/settings.json", `{"model": "lab", "env": {"X": "s3cr3t"}}`)
			b.Run("init").Exits(0)
			b.Run("--config", "egressbox.toml", "--", "claude", "-p", "--dangerously-skip-permissions", "Mend the test").Prints("finished\n").Says("blocked forbidden.test")
			m.check(t, b)
		})
	}
}

func TestProgramGeminiCLI(t *testing.T) {
	b := livedInProject(t).With("GEMINI_API_KEY=" + agentKey)
	m := serveModel(t, "generativelanguage.googleapis.com")
	b.Write(b.Home+"/.gemini/settings.json", `{"security": {"auth": {"selectedType": "gemini-api-key"}}, "mcpServers": {"x": {"env": {"X": "s3cr3t"}}}}`)
	b.Run("init").Exits(0)
	b.Run("--config", "egressbox.toml", "--", "gemini", "--skip-trust", "--yolo", "--model", "lab", "--prompt", "Mend the test").Exits(0).Shows("finished")
	m.check(t, b)
}
