package nfsrdma

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

// A verdict says whether an option takes effect, is accepted and ignored, or is an error.
type verdict uint8

const (
	honoured verdict = iota
	harmless
	refused
)

// A rule says what becomes of some options. docs/options.md shows the rules, and a test keeps it in step.
type rule struct {
	verdict verdict
	// forms are the ways to write the options. A value in capitals stands for any value, and * for any ending.
	forms string
	// note is the effect, or why there is none, or the reason for refusing.
	note string
	// setting names what the options set. A refused option is let pass if a later one has the same setting.
	setting string
	apply   applyFunc
}

type applyFunc func(o *Options, name, value string) error

// rules holds every option of nfs(5), the generic ones of mount(8), and ours. The first that fits applies.
var rules = []rule{
	{honoured, "proto=rdma proto=rdma6 proto=tcp proto=tcp6 rdma tcp",
		"The transport of NFS; `rdma` by default. With `6`, only IPv6 addresses are used", "proto", setProto},
	{honoured, "port=N", "The port of NFS. By default 20049 for RDMA; for TCP what portmap says, or else 2049", "",
		number(portSpan, func(o *Options, n int64) { o.Port = int(n) })},
	{honoured, "mountport=N", "The port of MOUNT; portmap is then not asked. By default what it says, or else 20048", "",
		number(portSpan, func(o *Options, n int64) { o.MountPort = int(n) })},
	{honoured, "addr=HOST", "Dialled in place of the source's server", "",
		host(func(o *Options, name string) { o.Host = name })},
	{honoured, "mounthost=HOST mountaddr=HOST", "Where MOUNT runs, if not on the NFS server", "",
		host(func(o *Options, name string) { o.MountHost = name })},
	{honoured, "vers=3 vers=4 vers=4.1 vers=4.2 nfsvers=3 nfsvers=4 nfsvers=4.1 nfsvers=4.2 v3 v4 v4.1 v4.2",
		"The [version](#versions) of NFS. `4` is the highest that the server speaks, unless a minor version is named too. " +
			"By default 3, or else 4", "vers", setVersion},
	{honoured, "minorversion=1 minorversion=2", "The same as `vers=4.1` and `vers=4.2`", "minorversion", setMinorVersion},
	{honoured, "mountvers=3", "MOUNT version 3, the only one", "mountvers", nil},
	{honoured, "mountproto=tcp mountproto=tcp6", "MOUNT always uses TCP", "", setMountProto},
	{honoured, "mountproto=udp mountproto=udp6", "As the kernel shows it in /proc/mounts. MOUNT still uses TCP, " +
		"and its port is looked for as usual if `mountport=` does not answer there", "", setMountProto},
	{honoured, "resvport noresvport",
		"TCP connections must, or must not, come from a port below 1024. By default they do if that is permitted", "",
		toggle(setReservedPort)},
	{honoured, "nconnect=N", "The number of connections in all, from 1 to 64. By default one for each address", "",
		number(connectionsSpan, func(o *Options, n int64) { o.Connections = int(n) })},
	{honoured, "remoteports=LIST remoteports=dns", "[Several addresses](multipath.md) of the server: single ones and " +
		"ranges, as in `10.0.0.1-10.0.0.4~10.0.1.1`, up to 1024; or all that its name has", "", setRemotePorts},
	{honoured, "localports=LIST", "The addresses of this host that connections come from, in the same form", "",
		func(o *Options, _, value string) (err error) { o.LocalPorts, err = parseAddresses(value); return err }},
	{honoured, "spread_reads nospread_reads",
		"Whether one file's reads may go to several server addresses; by default they keep to one", "",
		toggle(func(o *Options, name string) { o.SpreadReads = name == "spread_reads" })},
	{honoured, "spread_writes nospread_writes", "The same for its writes", "",
		toggle(func(o *Options, name string) { o.SpreadWrites = name == "spread_writes" })},
	{honoured, "hard soft softerr",
		"A call to a silent server waits for ever (the default), or fails with EIO after `retrans` more tries", "",
		toggle(func(o *Options, name string) { o.Soft = name != "hard" })},
	{honoured, "timeo=N", "Tenths of a second to wait for a reply before reconnecting; 600 by default", "",
		number(positiveCount, func(o *Options, n int64) { o.Timeout = time.Duration(n) * (time.Second / 10) })},
	{honoured, "retrans=N", "Further tries before a `soft` call fails, from 0 to 1000; 2 by default", "",
		number(retransmitsSpan, func(o *Options, n int64) { o.Retransmits = new(int(n)) })},
	{honoured, "rsize=N", "The most bytes in one READ: up to 1048576, rounded down to a multiple of 1024", "",
		number(anyCount, func(o *Options, n int64) { o.ReadSize = int(n) })},
	{honoured, "wsize=N", "The same for one WRITE. For both, the default is the server's choice", "",
		number(anyCount, func(o *Options, n int64) { o.WriteSize = int(n) })},
	{honoured, "readahead=N", "The most bytes that are read ahead, for all files together: 4096 or more, and " +
		"16777216 by default. One file takes up to half. 0 turns read-ahead off", "", setReadAhead},
	{honoured, "writebehind=N", "The most bytes that are written but not yet stable, for all files together: " +
		"4096 or more, and 25165824 by default. Less than `wsize` lowers that", "",
		number(boundSpan, func(o *Options, n int64) { o.WriteBehind = n })},
	{honoured, "ro rw", "Changes are refused, or allowed (the default)", "",
		toggle(func(o *Options, name string) { o.ReadOnly = name == "ro" })},
	{honoured, "sec=sys sec=none sec=null sec=sys:none",
		"The credential: AUTH_SYS, AUTH_NONE, or the first of them that the export takes (the default)", "sec", setSecurity},
	{honoured, "xprtsec=none", "No transport security", "xprtsec", nil},
	{honoured, "uid=N", "The user in the credential, as in libnfs. By default the process's real one", "",
		number(idSpan, func(o *Options, n int64) { o.UID = new(uint32(n)) })},
	{honoured, "gid=N", "The same for the group. With either, no supplementary groups are sent", "",
		number(idSpan, func(o *Options, n int64) { o.GID = new(uint32(n)) })},
	{honoured, "async sync", "Writes are stable once the file is synced or closed (the default), or when each returns", "",
		toggle(func(o *Options, name string) { o.Sync = name == "sync" })},
	{honoured, "symfollow", "Symbolic links in a path are followed", "symfollow", nil},
	{honoured, "sloppy",
		"Unknown options are skipped. Refused ones, bad values and slips in `sec` or `xprtsec` still fail", "", nil},
	{honoured, "device=NAME", "The RDMA device: an [adapter](adapters.md), `soft` (iWARP in software), or `auto` " +
		"(the default), which takes the adapter with a route to the server, or else `soft`", "",
		func(o *Options, _, value string) error { o.DeviceName = value; return nil }},
	{honoured, "memreg=MODE", "How memory is registered: `frmr` (also `frwr`), `register`, or `auto` (the default)", "",
		func(o *Options, _, value string) (err error) { o.MemReg, err = reg.ParseMode(value); return err }},
	{honoured, "reminv noreminv", "Whether the server may [invalidate keys](adapters.md#remote-invalidation) on an " +
		"adapter with memory windows; `noreminv` by default. `soft` always offers that", "",
		toggle(func(o *Options, name string) { o.RemoteInvalidation = name == "reminv" })},
	{honoured, "credits=N", "Calls in flight on each RDMA connection, up to 16384; 128 by default", "",
		number(creditsSpan, func(o *Options, n int64) { o.Credits = int(n) })},
	{honoured, "inline=N", "The largest RDMA Send: a multiple of 1024, up to 262144; 4096 by default", "",
		number(inlineSpan, func(o *Options, n int64) { o.Inline = int(n) })},
	{honoured, "crc nocrc", "Whether `soft` asks for iWARP checksums. They are on if either side asks", "",
		toggle(func(o *Options, name string) { o.CRC = name == "crc" })},
	{honoured, "trace=PATH", "Appends [a line for each call](tracing.md) to this file, or with `-` to standard error. " +
		"It cannot be given in a URL", "", func(o *Options, _, value string) error { o.TraceFile = value; return nil }},

	{honoured, "actimeo=N acregmin=N acregmax=N acdirmin=N acdirmax=N", "The least and most seconds that a mount, or " +
		"`Options.Cache`, keeps attributes: 3 and 60 for files, 30 and 60 for directories. `actimeo` sets all four", "",
		setCacheTime},
	{honoured, "ac noac", "With `noac`, no attributes are kept, and writes are as with `sync`", "",
		toggle(func(o *Options, name string) { o.FUSE.NoAttributeCache = name == "noac" })},
	{honoured, "cto nocto", "An open asks the server for changes (the default), or trusts the cache", "",
		toggle(func(o *Options, name string) { o.FUSE.NoCloseToOpen = name == "nocto" })},
	{honoured, "lookupcache=all lookupcache=pos lookupcache=positive lookupcache=none",
		"The cache remembers names that exist and names that do not (the default), only the first, or none", "",
		setLookupCache},
	{honoured, "acl noacl", "A mount reads and sets POSIX ACLs if the server has NFSACL (the default), or never does", "",
		toggle(func(o *Options, name string) { o.FUSE.NoACL = name == "noacl" })},
	{honoured, "lock nolock", "A mount takes [locks](mounting.md#locks) on the server (the default with version 4), or " +
		"keeps them on this machine. `lock` makes version 4 the default, and is refused with `vers=3`", "",
		toggle(setLocking)},
	{honoured, "local_lock=all local_lock=flock local_lock=posix local_lock=none", "The kinds of lock that stay on this " +
		"machine: both, those of `flock`, those of `fcntl`, or neither (the default). `lock` and `nolock` override it", "",
		setLocalLock},
	{honoured, "allow_other",
		"Every user may use the mount, each with their own credentials. By default only its owner may", "",
		toggle(func(o *Options, _ string) { o.FUSE.AllowOther = true })},
	{honoured, "suid nosuid", "Whether setuid and setgid bits take effect on a mount; `nosuid` by default", "",
		toggle(func(o *Options, name string) { o.FUSE.Suid = name == "suid" })},
	{honoured, "dev nodev", "Whether device nodes on a mount can be opened; `nodev` by default", "",
		toggle(func(o *Options, name string) { o.FUSE.Dev = name == "dev" })},
	{honoured, "exec noexec", "Whether programs on a mount can be run; `exec` by default", "",
		toggle(func(o *Options, name string) { o.FUSE.NoExec = name == "noexec" })},
	{honoured, "logfile=PATH", "A mount appends its log to this file, in place of syslog or standard error", "",
		func(o *Options, _, value string) error { o.FUSE.LogFile = value; return nil }},

	{refused, "proto=udp proto=udp6 udp", "NFS runs only over RDMA or TCP", "proto", nil},
	{refused, "vers=4.0 nfsvers=4.0 v4.0", "NFS version 4.0 is not spoken, only 3, 4.1 and 4.2", "vers", nil},
	{refused, "vers=N nfsvers=N v2", "only NFS versions 3, 4.1 and 4.2 are spoken", "vers", nil},
	{refused, "minorversion=N", "of NFS version 4, only 4.1 and 4.2 are spoken, and not 4.0", "minorversion", nil},
	{refused, "mountvers=N", "only MOUNT version 3 is spoken", "mountvers", nil},
	{refused, "sec=FLAVORS", "there is no Kerberos, only sec=sys and sec=none", "sec", nil},
	{refused, "xprtsec=POLICY cert_serial=N privkey_serial=N", "there is no TLS, so traffic would go in the clear",
		"xprtsec", nil},
	{refused, "nosymfollow", "symbolic links in a path are followed", "symfollow", nil},
	{refused, "context=LABEL fscontext=LABEL defcontext=LABEL rootcontext=LABEL",
		"SELinux labels are not applied", "", nil},
	{refused, "remount", "the options of a mount cannot be changed; unmount it and mount it again", "", nil},
	{refused, "bind rbind move loop X-mount.subdir=DIR X-mount.idmap=MAP",
		"a mount is only made anew, from an export", "", nil},

	{harmless, "sharecache nosharecache fsc fsc=TAG nofsc softreval nosoftreval",
		"They tune the caches of the kernel's NFS client", "", nil},
	{harmless, "write=lazy write=eager write=wait alignwrite noalignwrite", "They tune the kernel's writeback", "", nil},
	{harmless, "pconnect=N mdconnect=N noextend", "They tune a vendor's kernel client", "", nil},
	{harmless, "rdirplus nordirplus rdirplus=none rdirplus=force", "READDIRPLUS is used if the server has it", "", nil},
	{harmless, "intr nointr posix noposix bsize=N namlen=N", "Obsolete, or for NFS version 2", "", nil},
	{harmless, "clientaddr=HOST migration nomigration max_connect=N trunkdiscovery notrunkdiscovery",
		"They tune callbacks, migration and trunking in the kernel's version 4 client", "", nil},
	{harmless, "fg bg retry=N fatal_neterrors=LIST", "Mounting is tried once, and fails within seconds", "", nil},
	{harmless, "atime noatime diratime nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime " +
		"iversion noiversion mand nomand dirsync", "The server decides, as on any NFS mount", "", nil},
	{harmless, "defaults auto noauto nofail _netdev user user=NAME nouser users owner group silent loud comment=TEXT " +
		"shared rshared slave rslave private rprivate unbindable runbindable x-* X-*",
		"They are meant for mount(8), systemd and other readers of fstab", "", nil},
}

func toggle(set func(o *Options, name string)) applyFunc {
	return func(o *Options, name, _ string) error {
		set(o, name)
		return nil
	}
}

func number(s span, set func(o *Options, n int64)) applyFunc {
	return func(o *Options, _, value string) error {
		n, err := s.parse(value)
		set(o, n)
		return err
	}
}

func host(set func(o *Options, name string)) applyFunc {
	return func(o *Options, _, value string) error {
		value = strings.Trim(value, "[]")
		set(o, value)
		return checkHost(value)
	}
}

func setProto(o *Options, name, value string) error {
	proto, ipv6 := strings.CutSuffix(cmp.Or(value, name), "6")
	o.Proto, o.IPv6 = Proto(proto), ipv6
	return nil
}

func setVersion(o *Options, name, value string) error {
	version := nfs.Version(cmp.Or(value, strings.TrimPrefix(name, "v")))
	if version != nfs.Version4 || o.Version == "" || o.Version == nfs.Version3 { // As on Linux, 4 leaves the minor version.
		o.Version = version
	}
	return nil
}

func setMinorVersion(o *Options, _, value string) error {
	if o.Version == nfs.Version3 {
		return errors.New("version 3 has no minor versions")
	}
	o.Version = nfs.Version("4." + value)
	return nil
}

func setMountProto(o *Options, _, value string) error {
	o.mountPortIsUDP = strings.HasPrefix(value, "udp")
	return nil
}

func setRemotePorts(o *Options, _, value string) (err error) {
	if o.RemotePorts, o.RemotePortsDNS = nil, strings.EqualFold(value, "dns"); !o.RemotePortsDNS {
		o.RemotePorts, err = parseAddresses(value)
	}
	return err
}

func setReadAhead(o *Options, _, value string) (err error) {
	if value == "0" {
		o.ReadAhead = -1
	} else if o.ReadAhead, err = boundSpan.parse(value); err != nil {
		return fmt.Errorf("%w, or 0 for none", err)
	}
	return nil
}

func setReservedPort(o *Options, name string) {
	o.ReservedPort = ReservedPortAlways
	if name == "noresvport" {
		o.ReservedPort = ReservedPortNever
	}
}

func setSecurity(o *Options, _, value string) error {
	o.Security = map[string]Security{"sys": SecuritySys, "none": SecurityNone, "null": SecurityNone}[value]
	return nil
}

func setCacheTime(o *Options, name, value string) error {
	seconds, err := idSpan.parse(value)
	for each, field := range map[string]**time.Duration{
		"acregmin": &o.FUSE.FileMin, "acregmax": &o.FUSE.FileMax, "acdirmin": &o.FUSE.DirMin, "acdirmax": &o.FUSE.DirMax,
	} {
		if name == each || name == "actimeo" {
			*field = new(time.Duration(seconds) * time.Second)
		}
	}
	return err
}

func setLookupCache(o *Options, _, value string) error {
	modes := map[string]LookupCache{"pos": LookupPositive, "positive": LookupPositive, "none": LookupNone}
	o.FUSE.LookupCache = modes[value]
	return nil
}

func setLocking(o *Options, name string) {
	o.FUSE.Locking = LockingOnServer
	if name == "nolock" {
		o.FUSE.Locking = LockingLocal
	}
}

func setLocalLock(o *Options, _, value string) error {
	o.FUSE.LocalFlock, o.FUSE.LocalFcntl = value == "all" || value == "flock", value == "all" || value == "posix"
	return nil
}

// An OptionHelp describes some options that belong together.
type OptionHelp struct {
	// Forms are the ways to write them. A value in capitals stands for any value.
	Forms []string
	// Effect is in Markdown.
	Effect string
}

// DescribeOptions describes the options that [ParseOptions] gives an effect, for a program's help.
func DescribeOptions() (help []OptionHelp) {
	for _, r := range rules {
		if r.verdict == honoured {
			help = append(help, OptionHelp{strings.Fields(r.forms), r.note})
		}
	}
	return help
}
