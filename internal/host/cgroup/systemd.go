package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// systemdPatience bounds a whole exchange. It is what systemd's own tools allow.
const systemdPatience = 25 * time.Second

// ErrNoAnswer means that a cgroup should be had here, but systemd was too slow to give it.
var ErrNoAnswer = errors.New("systemd did not answer in time")

// withSystemd calls f with the manager of the effective user. The bus is found by uid and
// never by the environment, which su and sudo leave pointing at another user's.
func withSystemd(f func(context.Context, *systemd.Conn) error) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), systemdPatience)
	defer cancel()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = ErrNoAnswer
		}
	}()
	uid := strconv.Itoa(os.Geteuid())
	bus, private := "/run/user/"+uid+"/bus", "/run/user/"+uid+"/systemd/private"
	if uid == "0" {
		bus, private = "/run/dbus/system_bus_socket", "/run/systemd/private"
	}
	// The manager's private socket serves where no bus is installed.
	if _, err := os.Stat(private); err != nil {
		return notOffered("no manager runs for uid " + uid)
	}
	var errs []error
	for _, socket := range []string{bus, private} {
		conn, err := systemd.NewConnection(func() (*dbus.Conn, error) { return dialBus(ctx, socket, uid, socket == bus) })
		if err == nil {
			defer conn.Close()
			return f(ctx, conn)
		}
		errs = append(errs, err)
	}
	return errs[0]
}

func dialBus(ctx context.Context, socket, uid string, hello bool) (*dbus.Conn, error) {
	conn, err := dbus.Dial("unix:path="+socket, dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err = conn.Auth([]dbus.Auth{dbus.AuthExternal(uid)}); err == nil && hello {
		err = conn.Hello()
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// unitDelegates asks for a unit's Delegate setting, which older managers do not mark on its cgroup.
func unitDelegates(unit string) bool {
	kind := "Service"
	if filepath.Ext(unit) == ".scope" {
		kind = "Scope"
	}
	var delegates bool
	err := withSystemd(func(ctx context.Context, conn *systemd.Conn) error {
		property, err := conn.GetUnitTypePropertyContext(ctx, unit, kind, "Delegate")
		if err != nil {
			return err
		}
		return property.Value.Store(&delegates)
	})
	return err == nil && delegates
}

// enterScope moves this process to a new delegated scope, which systemd removes, with
// all that is under it, when its last process ends.
func enterScope() error {
	return withSystemd(func(ctx context.Context, conn *systemd.Conn) error {
		name := "egressbox-" + strings.ToLower(rand.Text()[:12]) + ".scope"
		result := make(chan string, 1)
		_, err := conn.StartTransientUnitContext(ctx, name, "fail", []systemd.Property{
			systemd.PropDescription("egressbox sandbox"),
			systemd.PropPids(0), // the sender, in whichever PID namespace
			{Name: "Delegate", Value: dbus.MakeVariant(true)},
			{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
		}, result)
		if err != nil {
			return err
		}
		select {
		case outcome := <-result:
			if outcome != "done" {
				return fmt.Errorf("start %s: %s", name, outcome)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}
