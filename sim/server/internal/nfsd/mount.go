package nfsd

import (
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

// maxMounts bounds the list that DUMP returns, which is only advisory.
const maxMounts = 256

type mountd struct {
	fs     *memfs.FS
	export string

	mu     sync.Mutex
	mounts mount3.Mounts
}

// Mount returns version 3 of the MOUNT program, with fs under the path export.
func Mount(fs *memfs.FS, export string) svc.Program {
	m := &mountd{fs: fs, export: export}
	return svc.Program{Number: mount3.Program, Version: mount3.Version, Serve: m.serve, NonBlocking: true}
}

func (m *mountd) serve(c *svc.Call) rpc.AcceptStat {
	var dir mount3.Path
	if p := c.Procedure.Number; p == mount3.ProcMnt || p == mount3.ProcUmnt {
		d := xdr.NewDecoder(c.Args)
		if dir.Parse(&d); d.Err() != nil {
			return rpc.GarbageArgs
		}
	}
	mount := mount3.Mount{Host: c.Host, Dir: path.Clean("/" + string(dir))}

	m.mu.Lock()
	defer m.mu.Unlock()
	switch c.Procedure.Number {
	case mount3.ProcMnt:
		c.Reply = m.mount(mount).Append(c.Reply)
	case mount3.ProcDump:
		c.Reply = m.mounts.Append(c.Reply)
	case mount3.ProcUmnt:
		m.mounts = slices.DeleteFunc(m.mounts, func(old mount3.Mount) bool { return old == mount })
	case mount3.ProcUmntAll:
		m.mounts = slices.DeleteFunc(m.mounts, func(old mount3.Mount) bool { return old.Host == c.Host })
	case mount3.ProcExport:
		c.Reply = mount3.Exports{{Dir: m.export, Groups: []string{"*"}}}.Append(c.Reply)
	default:
		return rpc.ProcUnavail
	}
	return rpc.Success
}

func (m *mountd) mount(mount mount3.Mount) mount3.MntRes {
	h, status := m.walk(mount.Dir)
	if status != mount3.OK {
		return mount3.MntRes{Status: status}
	}
	if len(m.mounts) < maxMounts && len(mount.Dir) <= mount3.MaxPath && !slices.Contains(m.mounts, mount) {
		m.mounts = append(m.mounts, mount)
	}
	return mount3.MntRes{Handle: h.Bytes(), Flavors: []uint32{uint32(rpc.FlavorSys), uint32(rpc.FlavorNone)}}
}

// walk finds a directory by its clean path, as root. It follows no symbolic link.
func (m *mountd) walk(dir string) (h nfs3.Handle, _ mount3.Status) {
	below, exported := strings.CutPrefix(dir+"/", m.export+"/")
	if !exported {
		return h, mount3.ErrAcces
	}
	h = m.fs.Root()
	for name := range strings.SplitSeq(below+".", "/") { // The last lookup proves that it is a directory.
		r := m.fs.Lookup(memfs.User{}, nfs3.DirOp{Dir: h, Name: name})
		switch r.Status {
		case nfs3.OK:
			h = r.File
		case nfs3.ErrNotDir:
			return h, mount3.ErrNotDir
		case nfs3.ErrNameTooLong:
			return h, mount3.ErrNameTooLong
		default:
			return h, mount3.ErrNoEnt
		}
	}
	return h, mount3.OK
}
