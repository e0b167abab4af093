package nfsrdma

import (
	"log/slog"
	"net/netip"
	"os"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// Options say how to mount. The zero value of each field is its default, so the zero Options means
// "proto=rdma,port=20049,hard". [ParseOptions] makes them from text; the name of each option is in brackets.
type Options struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Proto is the transport of NFS (proto=). MOUNT and portmap always use TCP.
	Proto Proto
	// Version is that of NFS (vers=). By default it is 3, or the highest of 4 if the server does not offer 3.
	Version nfs.Version
	// IPv6 uses only the server's IPv6 addresses (proto=rdma6, proto=tcp6).
	IPv6 bool
	// Host is dialled in place of the source's host (addr=).
	Host string
	// Port is the port of NFS (port=). The default is 20049 for RDMA. For TCP it is what portmap says, if that is
	// asked for MOUNT, or else 2049.
	Port int
	// MountHost is where MOUNT runs, if not on the NFS server (mounthost=).
	MountHost string
	// MountPort is the port of MOUNT (mountport=). The default is what portmap says, or else 20048.
	MountPort int
	// mountPortIsUDP says that MountPort was given for UDP, so that TCP may have another (mountproto=udp).
	mountPortIsUDP bool
	// ReservedPort says whether TCP connections come from a port below 1024 (resvport, noresvport).
	ReservedPort ReservedPort
	// Connections is the number of connections to spread calls over, up to 64 (nconnect=). The default is one for each
	// address in RemotePorts or LocalPorts, whichever has more.
	Connections int
	// RemotePorts are the server's addresses for NFS, up to 1024 (remoteports=). They must all serve the same files.
	RemotePorts []netip.Addr
	// RemotePortsDNS uses every address of the server's name in place of RemotePorts (remoteports=dns).
	RemotePortsDNS bool
	// LocalPorts are the addresses of this host that NFS connections come from (localports=).
	LocalPorts []netip.Addr
	// SpreadReads and SpreadWrites let one file's READs, or its WRITEs, go to several server addresses (spread_reads,
	// spread_writes). By default each file keeps to one.
	SpreadReads, SpreadWrites bool

	// Security is the kind of credential (sec=). The default is SecuritySys if the export takes it.
	Security Security
	// UID and GID replace the process's real ids (uid=, gid=). With either, no supplementary groups are sent.
	UID, GID *uint32
	// ReadOnly refuses every change (ro).
	ReadOnly bool
	// Sync makes each write stable before it returns, as if every file were opened with O_SYNC (sync).
	Sync bool
	// ReadSize and WriteSize bound the data of one call (rsize=, wsize=). They are rounded as Linux rounds them,
	// and the server may lower them. The default is the server's choice, up to 1 MiB.
	ReadSize, WriteSize int
	// ReadAhead bounds the bytes that all files together hold of data read ahead (readahead=). The default is 16 MiB.
	// A negative value turns read-ahead off (readahead=0).
	ReadAhead int64
	// WriteBehind bounds the bytes that are written but not yet stable (writebehind=). The default is 24 MiB.
	WriteBehind int64
	// Cache makes the client keep attributes, names, link targets and rights, as package nfs describes. The ac*, noac,
	// nocto and lookupcache options in FUSE then apply to it. By default it asks the server every time.
	Cache bool

	// Timeout is how long to wait for a reply before reconnecting and resending (timeo=). The default is a minute.
	Timeout time.Duration
	// Soft makes a call fail with EIO once its retransmissions are spent. Otherwise it tries for ever (soft, hard).
	Soft bool
	// Retransmits is the number of further tries that a Soft call gets (retrans=). The default is 2.
	Retransmits *int

	// DeviceName names the RDMA device (device=): "soft", an adapter from [Devices], or "auto", the default.
	// That takes the adapter with a route to the server, and "soft" if there is none or the address is loopback.
	DeviceName string
	// Device is used in place of a named one. It stays open when the client closes.
	Device verbs.Device
	// Router is used in place of the host's adapters and routes, unless Device is set.
	Router verbs.Router
	// RemoteInvalidation lets the server invalidate keys on an adapter with memory windows too (reminv).
	RemoteInvalidation bool
	// CRC makes the device named "soft" ask for iWARP checksums (crc).
	CRC bool
	// MemReg is the registration mode (memreg=). A mode that is named is used or refused, never swapped.
	MemReg reg.Mode
	// Credits is the number of calls that may be in flight on an RDMA connection (credits=). The default is 128.
	Credits int
	// Inline is the size of the largest RDMA Send, a multiple of 1024 (inline=). The default is 4096.
	Inline int

	// FUSE holds the options of a mounted file system. Cache uses some of them too.
	FUSE FUSEOptions

	// Logger is told when the server, or a path to it, stops and starts answering. The default discards.
	Logger *slog.Logger
	// Trace is told of each call, including those to portmap and MOUNT. [TraceTo] makes one that writes text.
	Trace rpc.TraceFunc
	// TraceFile is a file to which that text is appended, or "-" for standard error (trace=). It is open until the client
	// or transport closes.
	TraceFile string
	// Backchannel answers calls from the server on a transport from [Dial]. A mount has its own, and ignores this.
	Backchannel rpc.Backchannel
}

// A Proto is a transport for NFS.
type Proto string

// The values of Proto. The empty one means RDMA.
const (
	RDMA Proto = "rdma"
	TCP  Proto = "tcp"
)

// A Security is a kind of RPC credential.
type Security string

// The values of Security. The empty one lets the export choose.
const (
	SecuritySys  Security = "sys"
	SecurityNone Security = "none"
)

// A ReservedPort says whether to connect from a port below 1024, which most exports insist on and which takes
// privilege. It has no bearing on RDMA connections.
type ReservedPort uint8

// The values of ReservedPort.
const (
	ReservedPortIfPermitted ReservedPort = iota
	ReservedPortAlways
	ReservedPortNever
)

const (
	defaultRetransmits = 2
	kibibyte           = 1024
	maxTransferSize    = 1 << 20
)

func (o *Options) retransmits() int {
	if o.Retransmits == nil {
		return defaultRetransmits
	}
	return *o.Retransmits
}

// transferSize rounds rsize or wsize by the rule in nfs(5). Zero stays the default.
func transferSize(n int) int {
	if n > 0 && n < kibibyte {
		return 4 * kibibyte
	}
	return min(n-n%kibibyte, maxTransferSize)
}

// Identity returns what an AUTH_SYS credential carries: the process's real ids and groups, or UID and GID.
func (o *Options) Identity() rpc.AuthSys {
	machine, _ := os.Hostname() // Servers only log it.
	id := rpc.AuthSys{Machine: machine, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
	if o.UID != nil {
		id.UID = *o.UID
	}
	if o.GID != nil {
		id.GID = *o.GID
	}
	if o.UID == nil && o.GID == nil {
		groups, _ := os.Getgroups() // Without them the caller only has fewer rights.
		for _, group := range groups {
			id.Groups = append(id.Groups, uint32(group))
		}
	}
	return id
}

// ClientConfig returns the settings that [Mount] takes from o for its client. It is for a program that has a root
// handle already, and calls [Dial] and [nfs.NewClient] itself.
func (o *Options) ClientConfig() nfs.Config {
	config := nfs.Config{
		Version: o.Version, Logger: o.Logger,
		ReadSize: transferSize(o.ReadSize), WriteSize: transferSize(o.WriteSize), ReadOnly: o.ReadOnly, Sync: o.Sync,
		ReadAhead: o.ReadAhead, WriteBehind: o.WriteBehind, SpreadReads: o.SpreadReads, SpreadWrites: o.SpreadWrites,
	}
	if f := &o.FUSE; o.Cache {
		cache := &nfs.CacheConfig{
			NoCloseToOpen: f.NoCloseToOpen, NoNames: f.LookupCache == LookupNone, NoMissingNames: f.LookupCache != LookupAll,
		}
		cache.FileMin, cache.FileMax, cache.DirMin, cache.DirMax = f.CacheTimes()
		config.Cache, config.Sync = cache, o.Sync || f.NoAttributeCache
	}
	if o.Security != SecurityNone {
		config.Credential = o.Identity().Credential()
	}
	return config
}

// FUSEOptions are the options of a mounted file system, which nfsrdma-mount applies. [Mount] uses only
// [LockingOnServer], and with [Options.Cache] those about caching.
type FUSEOptions struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// AllowOther lets in every user, each with their own credentials (allow_other).
	AllowOther bool
	// Suid and Dev let setuid bits and device nodes take effect, and NoExec forbids running programs (suid, dev, noexec).
	Suid, Dev, NoExec bool
	// NoCloseToOpen lets an open trust cached attributes (nocto).
	NoCloseToOpen bool
	// NoAttributeCache overrides the four times below with zero, and makes writes synchronous (noac).
	NoAttributeCache bool
	// The least and most time to keep the attributes of files and of directories (acregmin=, acregmax=, acdirmin=,
	// acdirmax=, actimeo=). [FUSEOptions.CacheTimes] fills in the defaults.
	FileMin, FileMax, DirMin, DirMax *time.Duration
	// NoACL leaves the NFSACL protocol unused, so that POSIX ACLs can be neither read nor set (noacl).
	NoACL bool
	// LookupCache says which names are kept (lookupcache=).
	LookupCache LookupCache
	// Locking says whether locks go to the server (lock, nolock). Unless it is the default, it overrides the next two.
	Locking Locking
	// LocalFlock and LocalFcntl keep the locks of flock, and those of fcntl, on this machine (local_lock=).
	LocalFlock, LocalFcntl bool
	// LogFile takes the log in place of syslog or standard error (logfile=).
	LogFile string
}

// A LookupCache says which results of looking up a name are kept.
type LookupCache uint8

// The values of LookupCache.
const (
	LookupAll LookupCache = iota
	LookupPositive
	LookupNone
)

// A Locking says whether a mount's locks go to the server.
type Locking uint8

// The values of Locking.
const (
	// LockingByVersion takes locks on the server with version 4, and keeps them local with version 3.
	LockingByVersion Locking = iota
	// LockingOnServer needs version 4, and makes that the default, for [Mount] too.
	LockingOnServer
	LockingLocal
)

// CacheTimes returns the times that are in force. The defaults are those of nfs(5), and no minimum exceeds its maximum.
func (f *FUSEOptions) CacheTimes() (fileMin, fileMax, dirMin, dirMax time.Duration) {
	if f.NoAttributeCache {
		return 0, 0, 0, 0
	}
	or := func(set *time.Duration, usual time.Duration) time.Duration {
		if set == nil {
			return usual
		}
		return *set
	}
	fileMax, dirMax = or(f.FileMax, time.Minute), or(f.DirMax, time.Minute)
	return min(or(f.FileMin, 3*time.Second), fileMax), fileMax, min(or(f.DirMin, 30*time.Second), dirMax), dirMax
}
