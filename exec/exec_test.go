package exec_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/egressbox/egressbox/exec"
	"github.com/egressbox/egressbox/internal/testing/lab"
	"github.com/egressbox/egressbox/policy"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestDeprecatedStepsRunACommand(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(err)
	defer output.Close()
	cfg := &policy.Config{Net: policy.NetNone, Overlay: []string{dir}, Workdir: dir}
	_, err = exec.Preview(cfg, nil)
	must(err)

	p, err := exec.Spawn(cfg, [3]*os.File{nil, output, output})
	must(err)
	defer p.Close()
	must(p.Prepare(exec.Spec{Env: []string{"WORD=one"}, Files: map[string][]byte{"/etc/word": []byte("two\n")}}))
	must(p.Ready())
	must(p.Start([]string{"sh", "/tmp/script"}, map[string][]byte{"/tmp/script": []byte("echo $WORD; cat /etc/word; : >new; exit 3")}))
	exit, err := p.Wait()
	must(err)

	printed, err := os.ReadFile(output.Name())
	must(err)
	if string(printed) != "one\ntwo\n" || exit.Code != 3 || !p.Ended() || !slices.Equal(exit.Changes, []exec.Change{{Path: dir + "/new", Kind: "added"}}) {
		t.Errorf("printed %q, and ended with %+v", printed, exit)
	}
}
