package stress

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

func TestManySandboxesAtOnce(t *testing.T) {
	eachMode(t, func(t *testing.T, h *host) {
		h.Need("curl")
		h.Deadline = longRun()
		hosts := []string{"api.internal", "www.site.test"}
		script := fmt.Sprintf("echo ready; read _; %s%s; %[1]s%[3]s; %[1]s%[4]s; true", box.Curl, hosts[0], hosts[1], lab.Forbidden)
		runs, began := make([]*box.Process, size(8, 200)), time.Now()
		for i := range runs {
			runs[i] = h.StartCmd(h.command(fmt.Sprint("--allow ", hosts[i%2], " --name run", i), "--", "sh", "-c", script))
		}
		for _, p := range runs {
			p.WaitFor("ready\n")
		}
		t.Logf("%d sandboxes were up after %v", len(runs), time.Since(began).Round(time.Millisecond))
		for _, p := range runs {
			p.Send("\n")
		}
		for i, p := range runs {
			p.Wait().Prints("ready\nhello from " + hosts[i%2] + "\n")
		}
		h.isClean()
	})
}

func TestManyRunsInARow(t *testing.T) {
	eachMode(t, func(t *testing.T, h *host) {
		runs, began := size(10, 5000), time.Now()
		for i := 0; i < runs && !t.Failed(); i++ {
			h.RunCmd(h.command("--allow api.internal --name row", "--", self(), "pester", "0s")).Prints("pong\nend\n")
		}
		t.Logf("%d runs took %v", runs, time.Since(began).Round(time.Millisecond))
		h.isClean()
	})
}

// workerTasks end in each way that a task can, and leave flows and processes for the worker to end.
var workerTasks = []struct {
	code    string
	timeout float64
	status  int
}{
	{code: "exec 3<>/dev/tcp/api.internal/7001 4<>/dev/udp/api.internal/7001; echo >&4; read <&4; sleep 60 &"},
	{code: box.Curl + "https://www.site.test/ping"},
	{code: box.Curl + "https://www.site.test/bytes/9000000 | head -c 1; exit 3", status: 3},
	{code: "exec 3<>/dev/tcp/forbidden.test/80 || exec 3<>/dev/tcp/" + lab.Forbidden + "/80", status: 1},
	{code: "sleep 60", timeout: 0.005, status: 124},
	{code: "kill -KILL $$", status: 137},
}

// A workerUse is what a worker holds once it has served its tasks.
type workerUse struct{ Descriptors, Goroutines, Threads, PeakMiB int }

func TestLongLivedWorkerLeaksNothing(t *testing.T) {
	h := watchHost(t, box.New(t), "")
	h.Need("curl", "bash")
	h.Env = append(h.Env, "GOTRACEBACK=all")
	h.Deadline = longRun()
	rounds := size(8, 500)
	short, long := serveRounds(h, 1), serveRounds(h, rounds)
	t.Logf("after %d tasks: %+v; after %d: %+v", len(workerTasks), short, rounds*len(workerTasks), long)
	const settling = 4 // what the last task may not have released yet; fewer than one a round
	if long.Descriptors > short.Descriptors+settling || long.Goroutines > short.Goroutines+settling {
		t.Error("the worker holds more after more tasks")
	}
	if long.PeakMiB > 2*short.PeakMiB && os.Getenv("EGRESSBOX_RACE") == "" {
		t.Error("the worker's memory has doubled")
	}
}

func serveRounds(h *host, rounds int) workerUse {
	cmd := h.command("worker --quiet --allow api.internal:7001 --allow udp://api.internal:7001 --allow 'GET https://www.site.test/*'")
	reader, writer, err := os.Pipe()
	check(err)
	defer reader.Close()
	cmd.Stdout = writer
	p, replies := h.StartCmd(cmd), json.NewDecoder(reader)
	check(writer.Close())

	for range rounds {
		for _, task := range workerTasks {
			request := map[string]any{"language": "bash", "code": task.code}
			if task.timeout > 0 {
				request["timeout"] = task.timeout
			}
			p.Send(string(must(json.Marshal(request))) + "\n")
			var reply struct {
				Stderr     string
				ReturnCode int
			}
			if err := replies.Decode(&reply); err != nil || reply.ReturnCode != task.status {
				h.t.Fatalf("%s: %+v, %v\n%s", task.code, reply, err, p.Stderr())
			}
		}
	}
	// A bad line is answered only once the next sandbox is ready.
	p.Send("?\n")
	check(replies.Decode(new(any)))
	h.holdsSandboxes(1)

	use := workerUse{Descriptors: descriptors(p.Pid), Threads: status(p.Pid, "Threads"), PeakMiB: peakMiB(p.Pid)}
	check(p.Signal(syscall.SIGABRT)) // Go then prints every goroutine.
	use.Goroutines = strings.Count(p.Wait().Says("goroutine 1 ").Stderr, "\ngoroutine ")
	h.isClean()
	return use
}
