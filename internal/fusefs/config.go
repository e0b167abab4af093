package fusefs

import (
	"log/slog"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// LookupCache says which results of looking up a name are kept, as lookupcache= does in nfs(5).
type LookupCache int

const (
	// LookupAll keeps the names that exist and those that do not.
	LookupAll LookupCache = iota
	// LookupPositive keeps only the names that exist.
	LookupPositive
	// LookupNone asks the server each time.
	LookupNone
)

// Config describes a mount. The zero value is usable, and caches no attribute and no name.
type Config struct {
	// Source is the first column of /proc/mounts.
	Source string
	// AllowOther lets in users other than the owner. It usually goes with PerCaller. With either, the kernel checks
	// modes and ACLs before the server does.
	AllowOther bool
	// ReadOnly, Suid, Dev and NoExec are the options ro, suid, dev and noexec of mount(8).
	ReadOnly, Suid, Dev, NoExec bool
	// Sync makes each write stable before it returns.
	Sync bool
	// NoCloseToOpen lets open trust cached attributes. Close still flushes.
	NoCloseToOpen bool
	// NoACL leaves the NFSACL protocol unused.
	NoACL bool
	// Attributes are cached for the least time at first, and for up to the most while they do not change.
	FileMin, FileMax, DirMin, DirMax time.Duration
	LookupCache                      LookupCache
	// Credential is the owner's identity. Without PerCaller, calls carry the client's own credential.
	Credential rpc.AuthSys
	// PerCaller makes each request carry the identity of the process that made it.
	PerCaller bool
	// Stats supplies what [ReadStats] returns. It must not wait for the server.
	Stats func() []byte
	// Logger receives the failures that no system call can report. It may be nil.
	Logger *slog.Logger
}
