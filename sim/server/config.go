package server

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svcrdma"
)

// Export is the path of the export.
const Export = "/" + memfs.RootName

// DefaultCredits is the grant of a server whose [Config] names none.
const DefaultCredits = 64

const (
	defaultMaxBytes        = 2 << 30
	defaultInline          = 4096
	defaultMaxPayload      = 1 << 20
	defaultLease           = 90 * time.Second
	defaultSlots, maxSlots = 64, 1024

	maxCredits             = 16384
	minPayload, maxPayload = 4096, 16 << 20
)

// Config holds a server's settings. A number that is not positive means the default, and one that is out of range
// means the nearest that is allowed.
type Config struct {
	// MaxBytes caps the export: file data, and about 512 bytes for each file. Beyond it calls fail with NOSPC.
	// Holes are free, except that each MiB of a file counts up to the last byte that was written in it.
	// The process needs more, because buffers are rounded up and overwritten data is kept until its COMMIT.
	// The default is 2 GiB.
	MaxBytes int64
	// Credits is the grant on RDMA connections: at most 16384, and what the device's queues hold.
	Credits int
	// Inline is the largest Send that the server takes or makes: 1 KiB to 256 KiB, in steps of 1 KiB.
	// The default is 4 KiB.
	Inline int
	// MaxPayload is the largest READ, WRITE or other bulk data: 4 KiB to 16 MiB. The default is 1 MiB.
	MaxPayload int
	// Personality is the kind of RDMA server to be. The default keeps to the RFCs.
	Personality Personality
	// Verifier is the first write verifier, to which each reboot adds one. The default is random. Nodes of a cluster
	// that start with the same one mislead a client which compares the verifier of one with that of another.
	Verifier uint64
	// Intercept, if set, is handed each RDMA call that has a good header, and decides what becomes of it.
	// It is called for many at once. It may wait, under the same rules as a [Handler].
	Intercept func(*Exchange)
	// InterceptTCP hands Intercept the calls over TCP as well.
	InterceptTCP bool
	// Logger is told of connections at level Debug, and of failures at level Warn. Nil logs nothing.
	Logger *slog.Logger

	// Versions is the versions of NFS that are served. The default is all.
	Versions Versions
	// NoMount turns the MOUNT program off.
	NoMount bool

	// The rest applies to version 4.

	// Lease is how long a silent client is sure of its state, and how long any has to return a delegation, in whole
	// seconds. The default is 90.
	Lease time.Duration
	// Grace is the longest that a grace period lasts. The default is Lease.
	Grace time.Duration
	// FullGrace makes a grace period last that long even if every client has finished reclaiming.
	FullGrace bool
	// NoDelegations keeps the server from giving any. So does the personality Ganesha.
	NoDelegations bool
	// Slots is the most that a session is granted: at most 1024. The default is 64.
	Slots int
	// Unsupported names operations that fail with NOTSUPP, such as "COPY" and "SEEK". With "GETXATTR" among them, the
	// export also says that it has no extended attributes.
	Unsupported []string
}

// Versions is a set of versions of NFS.
type Versions uint8

// The versions.
const (
	Version3 Versions = 1 << iota
	Version41
	Version42
)

// withDefaults returns c with its defaults filled in and its numbers within their limits.
func (c Config) withDefaults() Config {
	if c.MaxBytes <= 0 {
		c.MaxBytes = defaultMaxBytes
	}
	c.Credits = clampOrDefault(c.Credits, DefaultCredits, 1, maxCredits)
	c.Inline = clampOrDefault(c.Inline, defaultInline, rpcrdma.MinInline, rpcrdma.MaxInline)
	c.Inline -= c.Inline % rpcrdma.MinInline
	c.MaxPayload = clampOrDefault(c.MaxPayload, defaultMaxPayload, minPayload, maxPayload)
	if c.Verifier == 0 {
		c.Verifier = rand.Uint64()
	}
	if c.Versions == 0 {
		c.Versions = Version3 | Version41 | Version42
	}
	if c.Lease <= 0 {
		c.Lease = defaultLease
	}
	c.Lease = max(c.Lease.Truncate(time.Second), time.Second)
	if c.Grace <= 0 {
		c.Grace = c.Lease
	}
	c.Slots = clampOrDefault(c.Slots, defaultSlots, 1, maxSlots)
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	return c
}

func clampOrDefault(n, fallback, low, high int) int {
	if n <= 0 {
		return fallback
	}
	return min(max(n, low), high)
}

// A Personality is a kind of RDMA server that clients meet.
type Personality uint8

// The personalities.
const (
	// RFC8166 keeps to that RFC and to RFC 8797.
	RFC8166 Personality = iota
	// Linux uses Send With Invalidate without setting R, and ignores the client's receive size.
	Linux
	// RFC5666 has no private data, so its thresholds are 1024 bytes, and it rounds the length of a Write chunk up.
	RFC5666
	// WritesPad has no private data either, and writes the XDR pad into the Write chunk.
	WritesPad
	// Ganesha is nfs-ganesha. It has no private data, appends Read chunks to a call of version 3 whatever their positions,
	// and makes one RDMA Read at a time. It finds a duplicate call only if that comes from the same port, over TCP too.
	// It gives no delegations.
	Ganesha
)

var quirks = map[Personality]svcrdma.Quirks{
	Linux:     {LinuxHandshake: true},
	RFC5666:   {NoPrivateData: true, CountPad: true},
	WritesPad: {NoPrivateData: true, WritePad: true},
	Ganesha:   {NoPrivateData: true, AppendReads: true, SingleRead: true},
}

func (p Personality) String() string {
	return map[Personality]string{
		RFC8166: "RFC 8166", Linux: "Linux", RFC5666: "RFC 5666", WritesPad: "writes the pad", Ganesha: "ganesha",
	}[p]
}
