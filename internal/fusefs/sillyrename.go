package fusefs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// The server would drop a file that is unlinked while open here: at once with version 3, and at its next restart with
// version 4. Like other clients, we rename it to a hidden name instead, which NFS calls a silly rename, and remove that
// at the last close.

// A hiddenName is the result of a silly rename. It changes only under a claim on its node.
type hiddenName struct {
	node       *node
	credential rpc.Credential // of whoever unlinked it, since the last to close it may lack the right
	// replaced is set if it is unknown whether a rename replaced the file under that name. If nothing has the name at
	// the last close, the file is kept, since nobody has removed it.
	replaced nfs.Name
}

// hide has give make a hidden name for n in dir. The name has the form that servers' cleaning jobs look for.
func (fs *fileSystem) hide(ctx context.Context, n, dir *node, give func(nfs.Name) error) (nfs.Name, error) {
	name := dir.child(fmt.Sprintf(".nfs%016x%08x", rand.Uint64(), rand.Uint32()))
	fs.mu.Lock()
	fs.hidden[name] = hiddenName{node: n, credential: fs.client.Credential(ctx)}
	n.hiddenLinks++
	fs.mu.Unlock()
	err := give(name)
	// A call with no answer may have run, so its name is kept for removal.
	if didNotRun(err) {
		fs.unhide(name)
	}
	return name, err
}

func (fs *fileSystem) unhide(name nfs.Name) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if h, ok := fs.hidden[name]; ok {
		delete(fs.hidden, name)
		h.node.hiddenLinks--
		h.node.Expire()
	}
}

// hiddenNames returns the hidden names that match.
func (fs *fileSystem) hiddenNames(match func(nfs.Name, *node) bool) map[nfs.Name]hiddenName {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	found := map[nfs.Name]hiddenName{}
	for name, h := range fs.hidden {
		if match(name, h.node) {
			found[name] = h
		}
	}
	return found
}

func (fs *fileSystem) removeHidden(ctx context.Context, names map[nfs.Name]hiddenName) {
	for name, h := range names {
		if err := fs.removeHiddenName(nfs.WithCredential(ctx, h.credential), name, h.replaced); err != nil {
			fs.config.Logger.Warn("a file is left on the server under a hidden name", "name", name.Base, "error", err)
		}
		if ctx.Err() == nil {
			fs.unhide(name)
		}
	}
}

func (fs *fileSystem) removeHiddenName(ctx context.Context, name, replaced nfs.Name) error {
	if replaced.Base != "" {
		if _, err := fs.handles.Lookup(ctx, replaced); err != nil {
			return fmt.Errorf("a rename over %q may have failed halfway: %w", replaced.Base, err)
		}
	}
	if err := fs.handles.Observe(fs.dirEdited).Remove(ctx, name); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	return nil
}

func (fs *fileSystem) removeAllHidden(ctx context.Context) {
	fs.removeHidden(ctx, fs.hiddenNames(func(nfs.Name, *node) bool { return true }))
}

// moveHiddenNames moves the hidden names of a directory to its parent, so that it can be removed.
// Their files need not even be open: the kernel tells of a close only after it has returned.
func (fs *fileSystem) moveHiddenNames(ctx context.Context, names map[nfs.Name]hiddenName, parent *node) {
	for name, h := range names {
		release, err := fs.claim(ctx, h.node)
		if err != nil {
			return
		}
		if _, err := fs.hide(ctx, h.node, parent, func(to nfs.Name) error {
			return fs.handles.Observe(fs.dirEdited).Rename(ctx, name, to)
		}); err == nil {
			fs.unhide(name)
		}
		release()
	}
}
