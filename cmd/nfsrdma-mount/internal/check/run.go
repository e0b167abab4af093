// Package check tests an NFS server against the RFCs.
//
// An ordinary mount finds the server and makes and removes the directory. The checks themselves use connections of their
// own, because the ordinary client picks its chunks itself and forgives some faults.
package check

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
)

const (
	defaultTimeout = 10 * time.Second
	// mountCredits is small, so that the ordinary mount leaves locked memory for the checks.
	mountCredits = 8
)

// A Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	OK Verdict = "ok"
	// Wrong means that the server broke the rule.
	Wrong Verdict = "wrong"
	// NotOffered means that the server lacks something optional.
	NotOffered Verdict = "not offered"
	// NotTried means that something else was in the way, so that nothing is known.
	NotTried Verdict = "not tried"
)

// A Result is the verdict of one check, in one version and mode. Detail may hold a server's text.
type Result struct {
	Check   string      `json:"check"`
	Rule    string      `json:"rule,omitempty"`
	Version nfs.Version `json:"version"`
	// Mode is Auto for a check that does not concern RDMA.
	Mode    reg.Mode `json:"mode,omitempty"`
	Verdict Verdict  `json:"verdict"`
	Detail  string   `json:"detail,omitempty"`
}

// Run checks the server of source in a new directory below that, in each version and mode that the options leave open.
// Their Timeout bounds each check. With an error there may be results too.
func Run(ctx context.Context, source string, options nfsrdma.Options) (results []Result, _ error) {
	versions := []nfs.Version{nfs.Version3, nfs.Version41, nfs.Version42}
	if options.Version == nfs.Version4 {
		versions = versions[1:]
	} else if options.Version != "" {
		versions = []nfs.Version{options.Version}
	}
	options.Timeout, options.Cache, options.FUSE = cmp.Or(options.Timeout, defaultTimeout), false, nfsrdma.FUSEOptions{}
	name := "nfsrdma-check-" + rand.Text()[:10]
	var failures []error
	for _, options.Version = range versions {
		mounting := options
		mounting.Credits = mountCredits
		mount, err := nfsrdma.Mount(ctx, source, mounting)
		if err != nil {
			if ctx.Err() != nil {
				return results, err
			}
			failures = append(failures, err)
			results = append(results, unmounted(options.Version, err))
			continue
		}
		s := &site{options: options, mount: mount, name: name}
		more, err := s.run(ctx)
		results = append(results, more...)
		if err = cmp.Or(err, mount.Close(), ctx.Err()); err != nil {
			return results, err
		}
	}
	if len(failures) == len(versions) {
		return nil, failures[0]
	}
	return results, nil
}

func unmounted(version nfs.Version, err error) Result {
	r := Result{Check: "mount", Version: version, Verdict: NotTried, Detail: err.Error()}
	refusal, refused := errors.AsType[*rpc.AcceptError](err)
	if refused && (refusal.Stat == rpc.ProgMismatch || refusal.Stat == rpc.ProgUnavail) ||
		errors.Is(err, nfs.Status(nfs4.ErrMinorVersMismatch)) {
		r.Verdict, r.Detail = NotOffered, "the server refuses this version"
	}
	return r
}

// A site is the server and the directory that the checks of one version use.
type site struct {
	options nfsrdma.Options
	mount   *nfs.Client
	name    string
	dir     nfs.Handle
	path    rpc.Path
	// device is nil over TCP.
	device verbs.Device
	// wrong holds the subjects of the checks that have failed.
	wrong map[string]bool
	names int
}

func (s *site) run(ctx context.Context) (results []Result, err error) {
	paths := s.mount.Transport().(rpc.PathReporter).Paths()
	path := slices.MaxFunc(paths, func(a, b rpc.PathStats) int { return a.Live - b.Live })
	s.path, s.wrong = rpc.Path{Server: path.Server, Local: path.Local}, map[string]bool{}
	modes := []reg.Mode{reg.Auto}
	if s.options.Proto != nfsrdma.TCP {
		for _, mode := range []reg.Mode{reg.FRMR, reg.Register} {
			if s.options.MemReg == reg.Auto || s.options.MemReg == mode {
				modes = append(modes, mode)
			}
		}
		if s.device = s.options.Device; s.device == nil {
			if s.device, err = openDevice(path.Device, s.options.CRC); err != nil {
				return nil, err
			}
			defer s.device.Close()
		}
	}
	if err := s.makeDir(ctx); err != nil {
		return nil, err
	}
	for _, mode := range modes {
		results = append(results, s.runMode(ctx, mode)...)
	}
	return results, s.removeDir(ctx)
}

func openDevice(name string, crc bool) (verbs.Device, error) {
	if name == "soft" {
		return hca.New(hca.Config{CRC: crc}), nil
	}
	return ibv.Open(name)
}

// uninterrupted returns a context for work that an interrupt must not leave half done.
func (s *site) uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), max(s.options.Timeout, defaultTimeout))
}

func (s *site) makeDir(ctx context.Context) error {
	ctx, cancel := s.uninterrupted(ctx)
	defer cancel()
	handles := s.mount.Handles()
	node, err := handles.Mkdir(ctx, nfs.Name{Dir: handles.Root(), Base: s.name}, 0o700)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	if err != nil {
		return fmt.Errorf("cannot make a directory to work in: %w; name a directory that this user may write to", err)
	}
	s.dir = node.Handle
	return nil
}

// removeDir lists the directory only if it is not empty, since listing may be what the server gets wrong.
func (s *site) removeDir(ctx context.Context) error {
	ctx, cancel := s.uninterrupted(ctx)
	defer cancel()
	handles := s.mount.Handles()
	if handles.Rmdir(ctx, nfs.Name{Dir: handles.Root(), Base: s.name}) == nil {
		return nil
	}
	if err := s.mount.RemoveAll(ctx, s.name); err != nil {
		return fmt.Errorf("the directory %s is left on the server: %w", s.name, err)
	}
	return nil
}

// runMode runs the checks that need the mode, or with Auto those that use no chunk.
func (s *site) runMode(ctx context.Context, mode reg.Mode) (results []Result) {
	t := newTrial(s, mode)
	for _, c := range checks {
		if ctx.Err() != nil {
			break
		}
		if !c.scope.holds(s.options.Version, mode) {
			continue
		}
		o := t.run(ctx, c)
		if ctx.Err() == nil {
			results = append(results, Result{c.name, c.rule, s.options.Version, mode, o.verdict, o.detail})
		}
	}
	t.finish(ctx, true)
	return results
}
