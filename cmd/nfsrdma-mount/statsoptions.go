package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/metrics"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// An optionList is mount options in the syntax of -o.
type optionList []string

func (l *optionList) add(format string, args ...any) { *l = append(*l, fmt.Sprintf(format, args...)) }

func (l *optionList) addIf(set bool, format string, args ...any) {
	if set {
		l.add(format, args...)
	}
}

func (l *optionList) addPath(name, path string) {
	if strings.Contains(path, ",") {
		path = `"` + path + `"`
	}
	l.addIf(path != "", "%s=%s", name, path)
}

func (l *optionList) either(set bool, yes, no string) {
	l.addIf(set, "%s", yes)
	l.addIf(!set, "%s", no)
}

// optionsInForce is like a line of /proc/mounts for the kernel's client. It has the main options as they were agreed with
// the server, and the others where they differ from their defaults.
func optionsInForce(s *metrics.Snapshot, o *nfsrdma.Options, credential rpc.Credential) string {
	var l optionList
	l.either(o.ReadOnly, "ro", "rw")
	l.add("vers=%s,proto=%s", s.Version, s.Proto)
	if o.IPv6 {
		l[len(l)-1] += "6"
	}
	l.add("rsize=%d,wsize=%d", s.ReadSize, s.WriteSize)
	l.either(o.Soft, "soft", "hard")
	l.add("timeo=%d,retrans=%d", cmp.Or(o.Timeout, time.Minute)/(time.Second/10), *cmp.Or(o.Retransmits, new(2)))
	l.either(credential.Flavor() == rpc.FlavorSys, "sec=sys", "sec=none")
	if o.UID != nil || o.GID != nil {
		id := o.Identity()
		l.add("uid=%d,gid=%d", id.UID, id.GID)
	}
	l.addIf(len(s.Connections) > 1, "nconnect=%d", len(s.Connections))
	if t := s.Transport; t != nil {
		l.add("device=%s,memreg=%v", t.Device, t.Mode)
		l.addIf(o.Credits != 0, "credits=%d", o.Credits)
		l.addIf(o.Inline != 0, "inline=%d", o.Inline)
		l.addIf(o.RemoteInvalidation, "reminv")
		l.addIf(o.CRC, "crc")
	}
	l.addAddresses(o)
	l.addIf(o.ReadAhead != 0, "readahead=%d", max(o.ReadAhead, 0))
	l.addIf(o.WriteBehind != 0, "writebehind=%d", o.WriteBehind)
	l.addIf(o.Sync || o.FUSE.NoAttributeCache, "sync")
	l.addFUSE(&o.FUSE, s.Version)
	l.addPath("trace", o.TraceFile)
	return strings.Join(l, ",")
}

func (l *optionList) addAddresses(o *nfsrdma.Options) {
	l.addIf(o.Host != "", "addr=%s", o.Host)
	l.addIf(o.Port != 0, "port=%d", o.Port)
	l.addIf(o.MountHost != "", "mounthost=%s", o.MountHost)
	l.addIf(o.MountPort != 0, "mountport=%d", o.MountPort)
	l.addIf(o.ReservedPort == nfsrdma.ReservedPortAlways, "resvport")
	l.addIf(o.ReservedPort == nfsrdma.ReservedPortNever, "noresvport")
	l.addIf(o.RemotePortsDNS, "remoteports=dns")
	l.addIf(len(o.RemotePorts) > 0, "remoteports=%s", addressRanges(o.RemotePorts))
	l.addIf(len(o.LocalPorts) > 0, "localports=%s", addressRanges(o.LocalPorts))
	l.addIf(o.SpreadReads, "spread_reads")
	l.addIf(o.SpreadWrites, "spread_writes")
}

func addressRanges(addresses []netip.Addr) string {
	var ranges []string
	for i, a := range addresses {
		if i == 0 || addresses[i-1].Next() != a {
			ranges = append(ranges, a.String())
		} else if i == len(addresses)-1 || a.Next() != addresses[i+1] {
			ranges[len(ranges)-1] += "-" + a.String()
		}
	}
	return strings.Join(ranges, "~")
}

func (l *optionList) addFUSE(f *nfsrdma.FUSEOptions, version nfs.Version) {
	fileMin, fileMax, dirMin, dirMax := f.CacheTimes()
	l.add("acregmin=%d,acregmax=%d,acdirmin=%d,acdirmax=%d",
		fileMin/time.Second, fileMax/time.Second, dirMin/time.Second, dirMax/time.Second)
	l.addIf(f.NoAttributeCache, "noac")
	l.addIf(f.NoCloseToOpen, "nocto")
	l.addIf(f.LookupCache == nfsrdma.LookupPositive, "lookupcache=pos")
	l.addIf(f.LookupCache == nfsrdma.LookupNone, "lookupcache=none")
	switch flock, posix := localLocks(f); {
	case version == nfs.Version3, flock && posix:
		l.add("local_lock=all")
	case flock || posix:
		l.either(flock, "local_lock=flock", "local_lock=posix")
	default:
		l.add("local_lock=none")
	}
	l.addIf(f.NoACL, "noacl")
	l.addIf(f.AllowOther, "allow_other")
	l.addIf(f.Suid, "suid")
	l.addIf(f.Dev, "dev")
	l.addIf(f.NoExec, "noexec")
	l.addPath("logfile", f.LogFile)
}
