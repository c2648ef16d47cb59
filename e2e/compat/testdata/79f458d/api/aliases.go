// Package api uses the fields of the internal types that the release exports under an alias.
// apidiff compares only the names of those types, so scripts/test compiles this file as well.
package api

import (
	"net/netip"

	"github.com/egressbox/egressbox/exec"
	"github.com/egressbox/egressbox/sandbox"
)

func _(e sandbox.Event) {
	_ = []*string{&e.Event, &e.Verdict, &e.Host, &e.Proto, &e.Rule, &e.Reason, &e.Fix, &e.Method, &e.Path, &e.Program, &e.Limit}
	_ = []*int64{&e.BytesUp, &e.BytesDown, &e.Count}
	_ = []*int{&e.Status, &e.ExitCode}
	_ = []*uint16{&e.Port}
	_ = []*netip.Addr{&e.Addr}
	_ = []*bool{&e.Routine, &e.Detail.Missing, &e.Detail.Opaque}
	_ = []*[]netip.Addr{&e.Detail.Answer}
	_ = []*[]string{&e.Detail.Names}
	_ = e == sandbox.Event{}
}

func _(s sandbox.Stats) {
	_ = []*int64{&s.Flows, &s.OpenFlows, &s.BytesUp, &s.BytesDown, &s.Refusals}
	_ = s == sandbox.Stats{}
}

func _(h exec.Hit) {
	_ = []*string{&h.Limit, &h.Message}
	_ = []*bool{&h.Fatal}
	_ = h == exec.Hit{}
}
