package campaign

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

var versions = []nfs.Version{nfs.Version3, nfs.Version41, nfs.Version42}

func (s *scenario) version4() bool { return s.config.Options.Version != nfs.Version3 }

// drawVersion gives half of the seeds version 4, with the server's limits and the fault that only that has.
func (s *scenario) drawVersion(r *rand.Rand) {
	c := &s.config
	if c.Options.Version = pick(r, nfs.Version3, nfs.Version3, nfs.Version41, nfs.Version42); !s.version4() {
		return
	}
	c.Server.Slots = pick(r, 1, 2, 4, 64, 64)
	if c.Link == harness.InProcess { // A long outage outlasts the short lease.
		c.Server.Lease, c.Server.FullGrace = pick(r, 0, 0, 20*time.Second), r.IntN(4) == 0
	}
	if r.IntN(2) == 0 {
		s.chaos.Faults = append(s.chaos.Faults, harness.ExpireLease())
	}
}

// checkState waits for the clients to release, in the background, what their programs have closed or given up, and then to
// return their delegations.
func (r *run) checkState(t *testing.T) {
	// A CLOSE that was dropped takes a timeo, and a path that was taken away some more.
	deadline := time.Now().Add(2*r.config.Options.Timeout + 2*longOutage)
	if r.config.Link == harness.IWARP {
		deadline = time.Now().Add(realPatience / 2)
	}
	server := r.harness.Load().Server
	for pause := time.Millisecond; ; pause *= 2 {
		s := server.Stats()
		if r.config.Link == harness.IWARP {
			s.Revoked = 0 // An idle client learns of those only when it renews its lease.
		}
		switch {
		case s.Opens+s.LockStateids+s.Revoked == 0 && server.RecallDelegations() == 0:
			return
		case time.Now().After(deadline):
			const format = "every file is closed, and the server holds %d opens, %d lock stateids, %d delegations and %d revoked stateids"
			t.Errorf(format, s.Opens, s.LockStateids, s.Delegations, s.Revoked)
			return
		}
		time.Sleep(pause)
	}
}

// cancelOpen gives an open up, which the server may have granted.
func (w *worker) cancelOpen() error {
	name := pick(w.random, w.files...).path
	w.notef("cancelled open %s", name)
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	defer cancelSoon(w.random, cancel)()
	f, err := w.client.Open(ctx, name)
	if err == nil {
		err = f.Close()
	} else if errors.Is(err, context.Canceled) {
		w.cancelledOpens.Add(1)
	}
	if errors.Is(err, context.Canceled) || w.lied(err) {
		return nil
	}
	return err
}

// putWhole writes and reads a new file by the calls that in version 4 take one COMPOUND each.
func (w *worker) putWhole() error {
	f := &file{path: w.newPath()}
	n := w.length(w.span)
	w.notef("WriteFile %s: %d", f.path, n)
	f.write(noise[w.random.IntN(len(noise)-n):][:n], 0)
	f.acknowledge()
	w.files = append(w.files, f)
	return w.retry(func() error {
		if err := w.client.WriteFile(w.ctx, f.path, f.data, 0o644); err != nil {
			return err
		}
		got, err := w.client.ReadFile(w.ctx, f.path)
		if err != nil {
			return err
		}
		return compare(got, f.data, 0)
	})
}

func versionTrait(version nfs.Version, link harness.Link, severalAddresses bool) string {
	return fmt.Sprintf("version %s on the %v link, with several addresses %t", version, link, severalAddresses)
}
