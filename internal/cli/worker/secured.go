package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/egressbox/egressbox/policy"
)

// A securedReply is the answer of the run-secured protocol.
type securedReply struct {
	Output string `json:"output"`
	Error  string `json:"error"`
	Code   int    `json:"code"`
}

// ServeSecured speaks the run-secured protocol: all of in is one request, and out gets one reply.
func (w *Worker) ServeSecured(ctx context.Context, in io.Reader, out io.Writer) error {
	client := connect(ctx, out)
	defer client.close()
	data, err := await(client.ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(in, maxRequest+1)) })
	var result outcome
	if err == nil {
		result, err = w.runSecured(client.ctx, data)
	}
	if err != nil {
		result = failure(err)
	}
	return client.send(newSecuredReply(result, w.cfg.Timeout))
}

func (w *Worker) runSecured(ctx context.Context, data []byte) (outcome, error) {
	code, scratch, err := parseSecured(data)
	if err != nil {
		return outcome{}, err
	}
	cfg := w.cfg
	if cfg.Scratch, err = chooseScratch(scratch, cfg.Scratch); err != nil {
		return outcome{}, err
	}
	if scratch != "" {
		if err := checkSparesImages(cfg.Scratch, &cfg); err != nil {
			return outcome{}, err
		}
	}
	slot, err := w.prepare(&cfg, true)
	if err != nil {
		return outcome{}, err
	}
	defer slot.close()
	return slot.run(ctx, w.command(task{code: code, language: "python"}))
}

// parseSecured returns an empty scratch if the request names none.
func parseSecured(data []byte) (code, scratch string, err error) {
	if len(data) > maxRequest {
		return "", "", errTooLong
	}
	object, err := parseObject(data)
	if err == nil {
		err = object.only("code", "scratch")
	}
	if err == nil {
		code, err = object.code()
	}
	if err == nil && (!object.get("scratch", &scratch) || strings.Contains(scratch, "\x00")) {
		err = errors.New(`"scratch" is not a path; give a directory's name as a string`)
	}
	return code, scratch, err
}

// SecuredRefusal is Refusal for a client of ServeSecured.
func SecuredRefusal(cause error) any { return newSecuredReply(failure(cause), 0) }

// newSecuredReply appends to the error what the sandbox did to the task, as the protocol has no other field for it.
func newSecuredReply(result outcome, timeout time.Duration) securedReply {
	reply := securedReply{Output: result.stdout, Error: result.stderr, Code: result.ExitCode}
	add := func(format string, args ...any) {
		if reply.Error != "" && !strings.HasSuffix(reply.Error, "\n") {
			reply.Error += "\n"
		}
		reply.Error += "egressbox: " + fmt.Sprintf(format, args...) + "\n"
	}
	for _, dest := range result.Blocked {
		add("blocked %s", dest)
	}
	if result.truncated {
		add("output truncated at %v", policy.Size(maxOutput))
	}
	switch {
	case result.timedOut():
		reply.Code = 1
		add("timeout: the code timed out after %v", timeout)
	case result.Limit != "":
		add("the code hit the %s limit", result.Limit)
	}
	return reply
}
