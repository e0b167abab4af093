// Package nfs3 encodes and decodes the arguments and results of NFS version 3 (RFC 1813).
//
// Every message has Append, which adds its encoding to a slice, and Parse, which overwrites it from an
// [xdr.Decoder] and leaves any failure there. Procedures whose messages have the same shape share a type.
// Of a result, only the fields that its Status calls for are on the wire.
//
// Bulk bytes are kept apart, so that they can move by RDMA. The data of READ and WRITE and the path of READLINK and
// SYMLINK each end their message: Append and Parse stop after the length word, and the bytes and their pad are the
// caller's. Likewise a [ReaddirRes] stops before its entries.
package nfs3

import "strconv"

// The RPC program.
const (
	Program = 100003
	Version = 3
)

// MaxPath is the longest target of a symbolic link. The protocol has no limit; this is the one of Linux.
const MaxPath = 4096

// A Proc is a procedure number.
type Proc uint32

// The procedures, with the types of their arguments and results.
const (
	ProcNull        Proc = iota // nothing
	ProcGetattr                 // Handle, GetattrRes
	ProcSetattr                 // SetattrArgs, WccRes
	ProcLookup                  // DirOp, LookupRes
	ProcAccess                  // AccessArgs, AccessRes
	ProcReadlink                // Handle, ReadlinkRes
	ProcRead                    // RangeArgs, ReadRes
	ProcWrite                   // WriteArgs, WriteRes
	ProcCreate                  // CreateArgs, CreateRes
	ProcMkdir                   // MkdirArgs, CreateRes
	ProcSymlink                 // SymlinkArgs, CreateRes
	ProcMknod                   // MknodArgs, CreateRes
	ProcRemove                  // DirOp, WccRes
	ProcRmdir                   // DirOp, WccRes
	ProcRename                  // RenameArgs, RenameRes
	ProcLink                    // LinkArgs, LinkRes
	ProcReaddir                 // ReaddirArgs, ReaddirRes and Entry
	ProcReaddirplus             // ReaddirplusArgs, ReaddirRes and EntryPlus
	ProcFsstat                  // Handle, FsstatRes
	ProcFsinfo                  // Handle, FsinfoRes
	ProcPathconf                // Handle, PathconfRes
	ProcCommit                  // RangeArgs, CommitRes

	// NumProcs is the number of procedures.
	NumProcs = iota
)

// Largest encodings, in bytes.
const (
	statusSize   = 4
	attrSize     = 84
	postAttrSize = 4 + attrSize
	wccSize      = 4 + 24 + postAttrSize
	handleSize   = 4 + MaxHandle
	createSize   = statusSize + 4 + handleSize + postAttrSize + wccSize
	readdirSize  = statusSize + postAttrSize + 8
)

type procInfo struct {
	name      string
	maxResult int
}

var procs = [NumProcs]procInfo{
	ProcNull:        {"NULL", 0},
	ProcGetattr:     {"GETATTR", statusSize + attrSize},
	ProcSetattr:     {"SETATTR", statusSize + wccSize},
	ProcLookup:      {"LOOKUP", statusSize + handleSize + 2*postAttrSize},
	ProcAccess:      {"ACCESS", statusSize + postAttrSize + 4},
	ProcReadlink:    {"READLINK", statusSize + postAttrSize + 4},
	ProcRead:        {"READ", statusSize + postAttrSize + 12},
	ProcWrite:       {"WRITE", statusSize + wccSize + 16},
	ProcCreate:      {"CREATE", createSize},
	ProcMkdir:       {"MKDIR", createSize},
	ProcSymlink:     {"SYMLINK", createSize},
	ProcMknod:       {"MKNOD", createSize},
	ProcRemove:      {"REMOVE", statusSize + wccSize},
	ProcRmdir:       {"RMDIR", statusSize + wccSize},
	ProcRename:      {"RENAME", statusSize + 2*wccSize},
	ProcLink:        {"LINK", statusSize + postAttrSize + wccSize},
	ProcReaddir:     {"READDIR", readdirSize},
	ProcReaddirplus: {"READDIRPLUS", readdirSize},
	ProcFsstat:      {"FSSTAT", statusSize + postAttrSize + 52},
	ProcFsinfo:      {"FSINFO", statusSize + postAttrSize + 48},
	ProcPathconf:    {"PATHCONF", statusSize + postAttrSize + 24},
	ProcCommit:      {"COMMIT", statusSize + wccSize + 8},
}

func (p Proc) info() procInfo {
	switch {
	case p < NumProcs:
		return procs[p]
	case p == ProcGetACL:
		return procInfo{"GETACL", maxACLResult}
	case p == ProcSetACL:
		return procInfo{"SETACL", statusSize + postAttrSize}
	}
	return procInfo{name: "procedure " + strconv.FormatUint(uint64(p), 10)}
}

// String returns the RFC's name for p.
func (p Proc) String() string { return p.info().name }

// Wire returns the RPC program of p, and the number that p has in it.
func (p Proc) Wire() (program, number uint32) {
	if p >= aclProcs {
		return ACLProgram, uint32(p - aclProcs)
	}
	return Program, uint32(p)
}

// NonIdempotent reports whether running p again could fail, or undo a later call. Servers cache the replies of those.
func (p Proc) NonIdempotent() bool { return p == ProcSetattr || ProcWrite <= p && p <= ProcLink }

// MaxResult returns the size of the largest result of p, without its bulk bytes.
// Add the padded data of READ, the padded path of READLINK, or the count of READDIR or READDIRPLUS: that count is
// meant to cover the whole result, but Linux spends all of it on the entries.
func (p Proc) MaxResult() int { return p.info().maxResult }
