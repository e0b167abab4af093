package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	maxTransfer = 1 << 20
	pageSize    = 4096

	// A directory page is never smaller than the longest entry needs, nor so large that it delays the first name.
	minDirPage, maxDirPage = 4 << 10, 64 << 10

	defaultCloseTimeout = time.Minute
)

// Config adjusts a Client. The zero value is usable.
type Config struct {
	// Version is that of NFS. The default is Version3.
	Version Version
	// Slots is the most calls that version 4 has in flight, if the server grants it. Zero means 128. Over RDMA it should be
	// no more than the transport's credits, so that the one that is kept for renewing the lease never waits.
	Slots int
	// Callbacks, unless nil, lets version 4 hold delegations and hear at once that a lock is free.
	Callbacks *Callbacks
	// Logger is told when version 4 has recovered from a server's restart, or has lost a lock. The default discards.
	Logger *slog.Logger
	// Credential goes with every call, unless [WithCredential] says otherwise. Most servers want AUTH_SYS.
	Credential rpc.Credential
	// ReadSize and WriteSize limit the bytes in one READ and one WRITE. Zero means what the server prefers.
	ReadSize, WriteSize int
	// ReadAhead bounds the bytes that all files together hold of data read ahead. One file takes up to half.
	// Zero means 16 MiB, and a negative value turns read-ahead off. The least bound is 4096.
	ReadAhead int64
	// WriteBehind bounds the bytes of all files together that are written but not yet stable. Zero means 24 MiB.
	// The least bound is 4096, and one that is less than the write size lowers that.
	WriteBehind int64
	// SpreadReads and SpreadWrites let one file's READs, or its WRITEs, go to several server addresses, if the transport
	// has them. Otherwise a file keeps to one for as long as that can be reached.
	SpreadReads, SpreadWrites bool
	// ReadOnly makes every change fail with EROFS.
	ReadOnly bool
	// Sync makes every file behave as if it were opened with O_SYNC.
	Sync bool
	// CloseTimeout limits how long [Client.Close] flushes. Zero means a minute.
	CloseTimeout time.Duration
	// Dir is a directory below the root handle that becomes the client's root.
	Dir string
	// Cache, unless nil, makes the methods that take paths use a cache.
	Cache *CacheConfig
	// OnClose runs once, after [Client.Close] has closed the transport.
	OnClose func() error
}

// A Client is one mounted directory tree. Its methods may be called concurrently.
type Client struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	*clientState
	root Handle
	// borrowed marks a client from OpenRoot, which does not own the state.
	borrowed bool
}

// A clientState is what a Client shares with those from its OpenRoot.
type clientState struct {
	transport rpc.Transport
	config    Config
	protocol  protocol
	paths     pathProtocol // nil unless the server's protocol is one
	cache     *cache       // nil unless Config.Cache is set
	monitor   monitor

	readSize    int
	dirPage     int
	maxEntries  int
	maxFileSize int64

	// Reads and writes have a pool each, so that a copy between two files cannot starve itself.
	readPool, writePool *pool
	// readingAhead has the files that hold fetches, and unflushed those with data that no flush has asked for.
	readingAhead holderSet[*readAhead]
	unflushed    holderSet[*inode]
	// sources counts the write buffers that ReadFrom has lent to readers, which may block for any time.
	sources atomic.Int32
	spares  spareCount
	inodes  inodeTable

	// background is the context of WRITEs and read-ahead: to cancel one of those could cost the connection.
	background context.Context
	stop       context.CancelFunc
	spawnMu    sync.Mutex // Orders the start of a goroutine against stop.
	goroutines sync.WaitGroup

	// flushing ends when any caller of Close or Shutdown will wait no longer for the last flush.
	flushing context.Context
	endFlush context.CancelCauseFunc

	closing  atomic.Bool
	closed   chan struct{} // closed once closeErr is set
	closeErr error
}

// NewClient returns a Client for the tree below root. It owns t from then on; on failure it leaves t open.
// With version 4, the zero root stands for the server's. The context bounds only this call.
func NewClient(ctx context.Context, t rpc.Transport, root Handle, config Config) (*Client, error) {
	if config.ReadSize < 0 || config.WriteSize < 0 || config.CloseTimeout < 0 {
		return nil, errors.New("nfs: ReadSize, WriteSize and CloseTimeout must not be negative")
	}
	for _, bound := range []int64{max(config.ReadAhead, 0), config.WriteBehind} {
		if bound != 0 && (bound < pageSize || bound > maxBudget) {
			return nil, fmt.Errorf("nfs: ReadAhead and WriteBehind must be from 4096 bytes to 1 TiB, not %d", bound)
		}
	}
	if cache := config.Cache; cache != nil && min(cache.FileMin, cache.FileMax, cache.DirMin, cache.DirMax) < 0 {
		return nil, errors.New("nfs: the times of Cache must not be negative")
	}
	c := &Client{clientState: &clientState{transport: t, config: config, closed: make(chan struct{})}, root: root}
	c.monitor.started = time.Now()
	c.background, c.stop = context.WithCancel(context.Background())
	c.flushing, c.endFlush = context.WithCancelCause(c.background)
	var err error
	if c.protocol, err = c.connect(ctx); err != nil {
		c.stop()
		return nil, err
	}
	c.paths, _ = c.protocol.(pathProtocol)
	if config.Cache != nil {
		c.cache = newCache(c, c.protocol, *config.Cache)
		c.protocol = c.cache.views[trustNothing]
	}
	if err := c.start(ctx); err != nil {
		c.protocol.close()
		c.stop()
		return nil, err
	}
	return c, nil
}

func (c *Client) start(ctx context.Context) error {
	if dir := c.config.Dir; dir != "" {
		at, err := c.walk(ctx, dir+"/", followLast)
		if err != nil {
			return pathError("mount", dir, err)
		}
		c.root = at.Handle
	}
	info, err := c.Handles().FSInfo(ctx, c.root)
	if err != nil {
		return fmt.Errorf("FSINFO: %w", err)
	}
	limit := min(c.transport.MaxPayload(), maxTransfer)
	readSize := transferSize(c.config.ReadSize, info.ReadPref, info.ReadMax, limit)
	writeSize := transferSize(c.config.WriteSize, info.WritePref, info.WriteMax, limit)
	if readSize <= 0 || writeSize <= 0 {
		return protocolError("FSINFO", "the server or the transport allows no data in a READ or a WRITE")
	}
	c.readSize = readSize
	c.readPool = newPool(readSize, max(c.config.ReadAhead, 0), readBudget, c.transport)
	c.writePool = newPool(writeSize, c.config.WriteBehind, writeBudget, c.transport)
	// Half of the payload limit leaves room for all that a reply holds beside its entries.
	c.dirPage = max(min(readSize, limit/2, maxDirPage), minDirPage)
	c.maxEntries = maxEntries
	c.maxFileSize = sizeOf(cmp.Or(info.MaxFileSize, 1<<63))
	return nil
}

// transferSize picks the size of a READ or WRITE. Whole pages keep the server from reading before it writes.
func transferSize(configured int, preferred, most uint32, limit int) int {
	size := cmp.Or(int64(configured), int64(preferred), int64(most))
	if size = min(size, int64(most), int64(limit)); size > pageSize {
		size -= size % pageSize
	}
	return int(size)
}

// Transport returns the transport that carries the client's calls.
func (c *Client) Transport() rpc.Transport { return c.transport }

// Sizes returns the most bytes that one READ and one WRITE move.
func (c *Client) Sizes() (read, write int) { return c.readSize, c.writePool.size }

// Ping makes a NULL call, which only shows that the server answers.
func (c *Client) Ping(ctx context.Context) error { return c.protocol.ping(ctx) }

// spawn runs task in a goroutine that Close waits for. It reports false if the client has stopped.
func (c *Client) spawn(task func()) bool {
	c.spawnMu.Lock()
	defer c.spawnMu.Unlock()
	if c.background.Err() != nil {
		return false
	}
	c.goroutines.Go(task)
	return true
}

// Close flushes the files that are still open, for at most [Config.CloseTimeout], then fails the calls that still
// wait and releases everything. Data that it could not make stable is an error. Later calls return the same result.
// On a client from [Client.OpenRoot] it does nothing.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.config.CloseTimeout, defaultCloseTimeout))
	defer cancel()
	return c.Shutdown(ctx)
}

// Shutdown is like Close, but flushes until ctx ends, however long that is. The client is closed when it returns,
// even with an error. If several calls of the two overlap, the first to run out of time ends the flush for all.
func (c *Client) Shutdown(ctx context.Context) error {
	if c.borrowed {
		return nil
	}
	defer context.AfterFunc(ctx, func() { c.endFlush(ctx.Err()) })()
	if c.closing.CompareAndSwap(false, true) {
		c.closeErr = c.release()
		close(c.closed)
	}
	<-c.closed
	return c.closeErr
}

func (c *Client) release() error {
	errs := c.flushAll()
	c.protocol.close()
	errs = append(errs, c.transport.Close())
	c.spawnMu.Lock()
	c.stop()
	c.spawnMu.Unlock()
	c.goroutines.Wait()
	if c.config.OnClose != nil {
		errs = append(errs, c.config.OnClose())
	}
	return errors.Join(errs...)
}

func (c *Client) flushAll() (errs []error) {
	inodes, lost := c.inodes.snapshot()
	errs = append(errs, lost)
	for _, ino := range inodes {
		ino.startFlush()
	}
	for _, ino := range inodes {
		errs = append(errs, pathError("close", c.inodes.nameOf(ino), ino.shutDown(c.flushing)))
	}
	return errs
}

type credentialKey struct{}

// WithCredential returns a context under which calls carry credential in place of [Config.Credential].
// A [File] keeps the credential with which it was opened, for its read-ahead and write-behind too.
func WithCredential(ctx context.Context, credential rpc.Credential) context.Context {
	return context.WithValue(ctx, credentialKey{}, credential)
}

// Credential returns the credential that a call under ctx carries.
func (c *Client) Credential(ctx context.Context) rpc.Credential {
	if credential, ok := ctx.Value(credentialKey{}).(rpc.Credential); ok {
		return credential
	}
	return c.config.Credential
}
