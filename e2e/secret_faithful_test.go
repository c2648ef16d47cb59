package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const withSecret = "--allow api.site.test --secret KEY@api.site.test"

// pythonWith returns the tests' interpreter, provided that it has the module.
func pythonWith(t *testing.T, module string) string {
	t.Helper()
	python := box.Venv(t) + "/bin/python"
	if exec.Command(python, "-c", "import "+module).Run() != nil {
		lab.Missing(t, python+" lacks "+module)
	}
	return python
}

// numbers is a file in which every stretch is different.
func numbers() string {
	var text strings.Builder
	for n := range 100_000 {
		fmt.Fprintf(&text, "%09d\n", n)
	}
	return text.String()
}

func TestDownloadResumesFromAHostWithASecret(t *testing.T) {
	b := box.New(t).With("KEY=" + secretValue)
	b.Need("curl")
	content := numbers()[:1000] + secretValue + numbers()
	lab.HandleHTTP(t, "api.site.test", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	})
	for _, version := range []string{"--http1.1", "--http2"} {
		// The first piece ends within the secret.
		curl := box.Curl + version + " -o /tmp/f https://api.site.test/"
		script := curl + " -r 0-1005 && [ $(wc -c </tmp/f) = 1006 ] && " + curl + " -C - && cat /tmp/f"
		if r := b.Sh(withSecret, script).Exits(0).Silent(); r.Stdout != strings.Replace(content, secretValue, secretMasked, 1) {
			t.Errorf("%s: got %d bytes, of which %.1020q", version, len(r.Stdout), r.Stdout)
		}
	}
}

func TestHuggingFaceSeeksOnAHostWithASecret(t *testing.T) {
	b, content := box.New(t).With("HF_TOKEN="+secretValue), numbers()
	lab.HandleHTTP(t, "api.site.test", func(w http.ResponseWriter, r *http.Request) {
		file := fmt.Sprintf(`[{"type": "file", "path": "data.txt", "size": %d, "oid": "1"}]`, len(content))
		switch {
		case r.Header.Get("Authorization") != "Bearer "+secretValue:
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(r.URL.Path, "/resolve/"):
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
		case strings.Contains(r.URL.Path, "/tree/"), strings.Contains(r.URL.Path, "/paths-info/"):
			fmt.Fprint(w, file)
		default:
			fmt.Fprint(w, `{"id": "owner/model"}`)
		}
	})
	b.Write("x.py", `from huggingface_hub import HfFileSystem
with HfFileSystem(endpoint="https://api.site.test").open("owner/model/data.txt", block_size=64) as f:
    for offset, whence in (5000, 0), (-10, 2), (0, 0):
        f.seek(offset, whence)
        print(f.read(10).decode(), end="")`)
	b.Run("--allow", "api.site.test", "--secret", "HF_TOKEN@api.site.test", "--", pythonWith(t, "huggingface_hub"), "x.py").
		Prints("000000500\n000099999\n000000000\n")
}

func TestChangesToARequestAreExplained(t *testing.T) {
	b := box.New(t).With("KEY=" + secretValue)
	b.Need("curl")
	for flags, says := range map[string]string{
		"-H Range:items=0-9":                        "without its Range header",
		"-H Connection:Upgrade -H Upgrade:SPDY/3.1": "without its Upgrade header",
		"-G -d key=$KEY":                            "placeholder in its URL",
	} {
		b.Sh(withSecret, box.Curl+"--http1.1 https://api.site.test/ping "+flags).Prints("pong\n").Says(says)
	}
}

const grpcServer = `import concurrent.futures, grpc, sys
def unary(request, context):
    context.set_compression(grpc.Compression(int(request[:1])))
    return dict(context.invocation_metadata())["key"].encode() + bytes(100_000)
def stream(requests, context):
    yield unary(next(requests), context)
server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("lab", {
    "Unary": grpc.unary_unary_rpc_method_handler(unary), "Stream": grpc.stream_stream_rpc_method_handler(stream)})])
pair = [open(f"{sys.argv[1]}/{name}.pem", "rb").read() for name in ("key", "cert")]
server.add_secure_port(sys.argv[2], grpc.ssl_server_credentials([pair]))
server.start()
server.wait_for_termination()`

func TestCompressedGRPCOnAHostWithASecret(t *testing.T) {
	b, python := box.New(t).With("KEY="+secretValue), pythonWith(t, "grpc")
	keys := t.TempDir()
	if err := lab.WriteCertificate(keys, "spare.test"); err != nil {
		t.Fatal(err)
	}
	lab.Daemon(t, lab.Spare+":443", python, "-c", grpcServer, keys, lab.Spare+":443")
	b.Write("x.py", `import grpc, os, queue
channel, key = grpc.secure_channel("spare.test:443", grpc.ssl_channel_credentials()), [("key", os.environ["KEY"])]
for how in grpc.Compression:
    request = b"%d" % how + bytes(1000)
    held_open = queue.Queue()
    held_open.put(request)
    replies = [channel.unary_unary("/lab/Unary")(request, metadata=key, compression=how),
               *channel.stream_stream("/lab/Stream")(iter(held_open.get, None), metadata=key, compression=how)]
    held_open.put(None)
    print(*(f"{reply.rstrip(bytes(1)).decode()} {len(reply)}" for reply in replies))
for method in "Absent", "Denied":
    try: channel.unary_unary("/lab/" + method)(b"")
    except grpc.RpcError as e: print(e.code().name, "egressbox: blocked" in e.details())`)
	b.Run("--allow", "spare.test", "--deny", "https://spare.test/lab/Denied", "--secret", "KEY@spare.test", "--", python, "x.py").
		Prints(strings.Repeat(secretMasked+" 100012 "+secretMasked+" 100012\n", 3) + "UNIMPLEMENTED False\nPERMISSION_DENIED True\n")
}
