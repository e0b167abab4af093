package fusefs

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// mountTimeout is how long mounting and unmounting wait for the server.
const mountTimeout = 30 * time.Second

// A fileSystem answers the kernel's requests. What NFS lacks falls to the embedded default, which says ENOSYS.
type fileSystem struct {
	fuse.RawFileSystem
	config    Config
	client    *nfs.Client
	handles   nfs.Handles
	kernel    kernel
	owner     uint32 // the local user who mounted it
	fsid      uint64 // the root's
	blockSize uint32
	clock     metacache.Clock
	shared    bool // Several users may use the mount, so the kernel checks their rights too.
	version4  bool // The server has opens, its own kind of ACL, and times of 64 bits.
	hasACLs   bool // The server speaks NFSACL, and the mount may use it.

	serverLocks bool        // Locks of at least one kind are taken on the server.
	hasLocked   atomic.Bool // A program has asked for a lock that is kept here alone.

	noXattrs sync.Map // by fsid, the refusal of a file system that has no extended attributes

	reports reportPager
	probe   serverProbe

	procs         *procFS
	warnNamespace sync.Once

	// ctx is the parent of every request's context, and abandon ends it.
	ctx     context.Context
	abandon context.CancelFunc

	// mu guards what follows and the nodes. It is never held while waiting for the server or the kernel.
	mu       sync.Mutex
	lastID   uint64 // Node IDs and file handles are never reused.
	cache    *metacache.Cache[nfs.Handle]
	nodes    metacache.Table[uint64, *node]
	byFile   metacache.Table[*cachedFile, *node]
	files    map[uint64]*file
	listings map[uint64]*listing
	hidden   map[nfs.Name]hiddenName
	retries  map[uint32]instant // when the server said ESTALE to each thread, if that was lately
	// lockWaiters are the requests that wait for a lock that is held on this mount.
	lockWaiters map[*lockRequest]struct{}
	// rootIsRoot records that the server has been seen not to squash root.
	rootIsRoot bool
	actsAs     map[uint32]uint32 // for a user, the other user whom the server made the owner of their last new file
}

func (fs *fileSystem) now() instant { return fs.clock.Now() }

func newFileSystem(client *nfs.Client, config Config) (*fileSystem, error) {
	_, writeSize := client.Sizes()
	fs := &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		config:        config, client: client, handles: client.Handles(),
		owner: uint32(os.Geteuid()), blockSize: uint32(writeSize), clock: metacache.NewClock(),
		files: map[uint64]*file{}, listings: map[uint64]*listing{}, lockWaiters: map[*lockRequest]struct{}{},
		hidden: map[nfs.Name]hiddenName{}, retries: map[uint32]instant{}, actsAs: map[uint32]uint32{},
		shared: config.AllowOther || config.PerCaller, procs: newProcFS(), version4: client.Version() != nfs.Version3,
	}
	fs.handles = fs.handles.ObserveAttrs(fs.absorbSeen)
	fs.serverLocks = fs.version4 && (!config.LocalFlock || !config.LocalFcntl)
	fs.cache = fs.newCache()
	// Under sec=none there is no identity to carry.
	fs.config.PerCaller = config.PerCaller && client.Credential(context.Background()).Flavor() == rpc.FlavorSys

	ctx, cancel := context.WithTimeout(context.Background(), mountTimeout)
	defer cancel()
	root, asked := fs.handles.Root(), fs.now()
	attr, err := fs.handles.Getattr(ctx, root)
	if err != nil {
		return nil, fmt.Errorf("attributes of the export: %w", err)
	}
	fs.fsid = attr.FSID
	fs.intern(nfs.Node{Handle: root, Attr: attr}, asked) // The first ID is the root's.
	if !config.NoACL {
		_, err := fs.handles.ACLs(ctx, root)
		fs.hasACLs = err == nil
	}
	fs.ctx, fs.abandon = context.WithCancel(context.Background())
	return fs, nil
}

func (fs *fileSystem) Init(server *fuse.Server) { fs.kernel = newKernel(server) }

// newID returns an unused number. The caller holds fs.mu.
func (fs *fileSystem) newID() uint64 {
	fs.lastID++
	return fs.lastID
}

func (fs *fileSystem) StatFs(cancel <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return fs.serve(cancel, in, func(ctx context.Context, n *node) error {
		const unit, maxName = 4096, 255
		stat, err := fs.handles.StatFS(ctx, n.Handle)
		*out = fuse.StatfsOut{
			Blocks: stat.TotalBytes / unit, Bfree: stat.FreeBytes / unit, Bavail: stat.AvailBytes / unit,
			Files: stat.TotalFiles, Ffree: stat.AvailFiles,
			Bsize: unit, Frsize: unit, NameLen: maxName,
		}
		return err
	})
}
