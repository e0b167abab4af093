package campaign

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
)

// sharedName is the file in which every worker has a stripe.
const sharedName = "shared"

// A worker owns a directory and a stripe, so its model is exact however the others run.
type worker struct {
	*run
	ctx    context.Context
	client *nfs.Client
	random *rand.Rand
	home   string

	stripe *file
	files  []*file
	dirs   []string
	links  []symlink
	names  int

	// returned is the buffers of reads that have ended, refilled.
	returned []guarded
	journal  []string
}

// A file is a whole file, or the stripe that starts at base.
type file struct {
	content
	path string
	base int
	open *nfs.File
}

type symlink struct{ path, target string }

func newWorker(ctx context.Context, r *run, index int) *worker {
	w := &worker{
		run: r, ctx: ctx, client: r.harness.Load().Client(), home: fmt.Sprint("w", index),
		random: rand.New(rand.NewPCG(r.seed, uint64(2+index))),
		stripe: &file{path: sharedName, base: index * r.span, content: content{data: make([]byte, r.span)}},
	}
	w.stripe.acknowledge()
	return w
}

func (w *worker) notef(format string, args ...any) {
	w.journal = append(w.journal, fmt.Sprintf(format, args...))
}

func (w *worker) work() error {
	err := w.mkdir(w.home)
	for i := 0; i < w.steps && err == nil; i++ {
		err = w.step()
	}
	for _, f := range w.allFiles() {
		if err == nil {
			err = w.onFile(f, (*worker).close)
		}
	}
	return err
}

func (w *worker) allFiles() []*file { return append(slices.Clone(w.files), w.stripe) }

func (w *worker) step() error {
	switch n := w.random.IntN(20); {
	case len(w.files) == 0:
		return w.create()
	case n < 5:
		return pick(w.random, nameSteps...)(w)
	case n < 9:
		return w.onFile(w.stripe, pick(w.random, stripeSteps...))
	default:
		return w.onFile(pick(w.random, w.files...), pick(w.random, fileSteps...))
	}
}

// onFile takes a step on f, which it opens if need be. If a lie fails the step, it finds out what became of f.
func (w *worker) onFile(f *file, step fileStep) error {
	if f.open == nil {
		if err := w.openFile(f, pick(w.random, 0, 0, 0, os.O_SYNC)); err != nil {
			return err
		}
	}
	err := step(w, f)
	if errors.Is(err, errMismatch) && f.open != nil {
		// Reads do not report a failed write, but the next Sync has to.
		if lost := f.open.Sync(); lost != nil {
			err = lost
		}
	}
	if w.lied(err) {
		return w.salvage(f)
	}
	return err
}

func (w *worker) openFile(f *file, flag int) error {
	w.notef("open %s with flags %#x", f.path, flag)
	return w.retry(func() (err error) {
		f.open, err = w.client.OpenFile(w.ctx, f.path, os.O_RDWR|flag, 0o644)
		return err
	})
}

// lied reports whether err is the right answer to a lie that the server has told.
func (w *worker) lied(err error) bool {
	_, refused := errors.AsType[*rpcrdma.Error](err)
	if !refused && !errors.Is(err, rpc.ErrProtocol) || w.fired(lies...) == 0 {
		return false
	}
	w.notef("failed: %v", err)
	w.failures.Add(1)
	return true
}

// retry repeats try for as long as lies fail it.
func (w *worker) retry(try func() error) error {
	for range w.chaos.Limit {
		if err := try(); !w.lied(err) {
			return err
		}
	}
	return try()
}

// once makes a change, by one of procedures, that fails with done if it runs twice. That is excused if a lie has hidden the
// outcome of a resent call, and once for each time that the server really ran such a procedure again meanwhile.
func (w *worker) once(done error, change func() error, procedures ...string) error {
	h := w.harness.Load()
	resends, reruns, tries := h.Stats().Resends, len(h.Reruns()), 0
	err := w.retry(func() error {
		tries++
		return change()
	})
	// In version 4 a lie can strike a call that ran at its first try, whose reply may come by chunk, and a call is made anew
	// after a recovery.
	resent := h.Stats().Resends > resends || w.version4()
	if errors.Is(err, done) && resent && (tries > 1 || w.claimRerun(reruns, procedures)) {
		w.notef("ran twice: %v", err)
		return nil
	}
	return err
}

// salvage makes stable whatever a failure has left of f, and goes on from that.
func (w *worker) salvage(f *file) error {
	if f.open != nil {
		if err := w.close(f); err != nil && !w.lied(err) {
			return err
		}
	}
	return w.retry(func() error {
		handle, err := w.handle(f.path)
		if err == nil {
			_, err = w.client.Handles().Commit(w.ctx, handle)
		}
		if err != nil {
			return err
		}
		got, err := w.load(f)
		if err == nil && w.config.Nodes > 1 { // The COMMIT has reached only one of them.
			err = w.writeStable(handle, got, f.base)
		}
		if err != nil {
			return err
		}
		return f.adopt(got)
	})
}

func (w *worker) writeStable(file nfs.Handle, data []byte, offset int) error {
	for done := 0; done < len(data); {
		result, err := w.client.Handles().Write(w.ctx, file, data[done:], int64(offset+done), true)
		if err != nil {
			return err
		}
		done += result.N
	}
	return nil
}

// audit compares all that the worker has made with the model.
func (w *worker) audit() (err error) {
	w.notef("audit")
	for _, f := range w.allFiles() {
		got, loadErr := w.load(f)
		if wrong := errors.Join(loadErr, compare(got, f.data, 0)); wrong != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", f.path, wrong))
		}
	}
	for _, dir := range w.dirs {
		err = errors.Join(err, w.list(dir))
	}
	for _, link := range w.links {
		err = errors.Join(err, w.readlink(link))
	}
	if slices.ContainsFunc(w.returned, func(g guarded) bool { return !painted(g.whole) }) {
		err = errors.Join(err, errors.New("a buffer was written after its read had returned"))
	}
	return err
}
