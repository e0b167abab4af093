// Package mount3 encodes and decodes version 3 of the MOUNT protocol (RFC 1813 appendix I).
//
// Every message has Append, which adds its encoding to a slice, and Parse, which overwrites it from an
// [xdr.Decoder] and leaves any failure there.
package mount3

import (
	"strconv"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// The RPC program.
const (
	Program = 100005
	Version = 3
)

// The procedures, with the types of their arguments and results.
const (
	ProcNull    = iota // nothing
	ProcMnt            // Path, MntRes
	ProcDump           // nothing, Mounts
	ProcUmnt           // Path, nothing
	ProcUmntAll        // nothing
	ProcExport         // nothing, Exports
)

// MaxPath is the length of the longest Path.
const MaxPath = 1024

const (
	maxName   = 255
	maxHandle = 64
)

// A Status is the outcome of MNT (mountstat3).
type Status uint32

// The statuses of RFC 1813 §5.1.5.
const (
	OK             Status = 0
	ErrPerm        Status = 1
	ErrNoEnt       Status = 2
	ErrIO          Status = 5
	ErrAcces       Status = 13
	ErrNotDir      Status = 20
	ErrInval       Status = 22
	ErrNameTooLong Status = 63
	ErrNotSupp     Status = 10004
	ErrServerFault Status = 10006
)

// String describes s in the words of the matching errno, where there is one.
func (s Status) String() string {
	switch s {
	case OK, ErrPerm, ErrNoEnt, ErrIO, ErrAcces, ErrNotDir, ErrInval, ErrNameTooLong, ErrNotSupp, ErrServerFault:
		return nfs3.Status(s).String() // NFS gives these numbers the same meanings.
	}
	return "MOUNT status " + strconv.FormatUint(uint64(s), 10)
}

// A Path is a directory on the server: the argument of MNT and UMNT.
type Path string

// Append encodes p.
func (p Path) Append(b []byte) []byte { return xdr.AppendOpaque(b, p) }

// Parse decodes p.
func (p *Path) Parse(d *xdr.Decoder) { *p = Path(d.String(MaxPath)) }

// MntRes is the result of MNT. Handle and Flavors go only with OK.
type MntRes struct {
	Status Status
	// Handle is the directory's file handle. After Parse it is a view of the input.
	Handle []byte
	// Flavors are the kinds of authentication that the export accepts.
	Flavors []uint32
}

// Append encodes r.
func (r MntRes) Append(b []byte) []byte {
	if b = xdr.AppendUint32(b, uint32(r.Status)); r.Status != OK {
		return b
	}
	b = xdr.AppendUint32(xdr.AppendOpaque(b, r.Handle), uint32(len(r.Flavors)))
	return xdr.AppendWords(b, r.Flavors...)
}

// Parse decodes r.
func (r *MntRes) Parse(d *xdr.Decoder) {
	if *r = (MntRes{Status: Status(d.Uint32())}); r.Status != OK {
		return
	}
	r.Handle = d.Opaque(maxHandle)
	for range d.Count(4) {
		r.Flavors = append(r.Flavors, d.Uint32())
	}
}

// A Mount records that a client has mounted a directory.
type Mount struct{ Host, Dir string }

// Mounts is the result of DUMP.
type Mounts []Mount

// Append encodes m.
func (m Mounts) Append(b []byte) []byte {
	for _, mount := range m {
		b = xdr.AppendOpaque(xdr.AppendOpaque(xdr.AppendBool(b, true), mount.Host), mount.Dir)
	}
	return xdr.AppendBool(b, false)
}

// Parse decodes m.
func (m *Mounts) Parse(d *xdr.Decoder) {
	for *m = nil; d.Bool(); {
		*m = append(*m, Mount{Host: d.String(maxName), Dir: d.String(MaxPath)})
	}
}

// An Export is a directory that a server offers, and the groups of clients that may mount it.
type Export struct {
	Dir    string
	Groups []string
}

// Exports is the result of EXPORT.
type Exports []Export

// Append encodes e.
func (e Exports) Append(b []byte) []byte {
	for _, export := range e {
		b = xdr.AppendOpaque(xdr.AppendBool(b, true), export.Dir)
		for _, group := range export.Groups {
			b = xdr.AppendOpaque(xdr.AppendBool(b, true), group)
		}
		b = xdr.AppendBool(b, false)
	}
	return xdr.AppendBool(b, false)
}

// Parse decodes e.
func (e *Exports) Parse(d *xdr.Decoder) {
	for *e = nil; d.Bool(); {
		export := Export{Dir: d.String(MaxPath)}
		for d.Bool() {
			export.Groups = append(export.Groups, d.String(maxName))
		}
		*e = append(*e, export)
	}
}
