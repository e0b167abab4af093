// Package portmap encodes and decodes the calls that find the port of an RPC program (RFC 1833): GETPORT of
// version 2, which knows only IPv4, and GETADDR of version 3, which an IPv6 server needs.
//
// Every message has Append, which adds its encoding to a slice, and Parse, which overwrites it from an
// [xdr.Decoder] and leaves any failure there.
package portmap

import (
	"math"
	"strconv"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

// The RPC program, and the port that it listens on.
const (
	Program = 100000
	Port    = 111
)

// GETPORT takes a Mapping and gives a GetportRes.
const (
	Version     = 2
	ProcGetport = 3
)

// GETADDR takes a Binding and gives a GetaddrRes.
const (
	VersionRpcbind = 3
	ProcGetaddr    = 3
)

// TCP as Mapping.Protocol and, over IPv6, as Binding.NetID.
const (
	ProtocolTCP = 6
	NetIDTCP6   = "tcp6"
)

// maxString is far above the longest network ID, universal address or owner.
const maxString = 255

// A Mapping is the arguments of GETPORT, which ignores Port.
type Mapping struct{ Program, Version, Protocol, Port uint32 }

// Append encodes m.
func (m Mapping) Append(b []byte) []byte {
	return xdr.AppendWords(b, m.Program, m.Version, m.Protocol, m.Port)
}

// Parse decodes m.
func (m *Mapping) Parse(d *xdr.Decoder) { *m = Mapping{d.Uint32(), d.Uint32(), d.Uint32(), d.Uint32()} }

// GetportRes is the result of GETPORT. Port is zero if the program is not registered.
type GetportRes struct{ Port uint16 }

// Append encodes r.
func (r GetportRes) Append(b []byte) []byte { return xdr.AppendUint32(b, uint32(r.Port)) }

// Parse decodes r.
func (r *GetportRes) Parse(d *xdr.Decoder) {
	port := d.Uint32()
	if port > math.MaxUint16 {
		d.Fail(xdr.ErrBadValue)
	}
	r.Port = uint16(port)
}

// A Binding is the arguments of GETADDR (rpcb), for which Addr and Owner may be empty.
type Binding struct {
	Program, Version   uint32
	NetID, Addr, Owner string
}

// Append encodes a.
func (a Binding) Append(b []byte) []byte {
	b = xdr.AppendUint32(xdr.AppendUint32(b, a.Program), a.Version)
	return xdr.AppendOpaque(xdr.AppendOpaque(xdr.AppendOpaque(b, a.NetID), a.Addr), a.Owner)
}

// Parse decodes a.
func (a *Binding) Parse(d *xdr.Decoder) {
	*a = Binding{d.Uint32(), d.Uint32(), d.String(maxString), d.String(maxString), d.String(maxString)}
}

// GetaddrRes is the result of GETADDR. Port is zero if the program is not registered.
// On the wire it is a universal address: the host and then the two bytes of the port, as in "::1.78.80".
type GetaddrRes struct {
	Host string
	Port uint16
}

// Append encodes r.
func (r GetaddrRes) Append(b []byte) []byte {
	if r == (GetaddrRes{}) {
		return xdr.AppendOpaque(b, "")
	}
	return xdr.AppendOpaque(b, r.Host+"."+strconv.Itoa(int(r.Port>>8))+"."+strconv.Itoa(int(r.Port&0xff)))
}

// Parse decodes r.
func (r *GetaddrRes) Parse(d *xdr.Decoder) {
	if *r = (GetaddrRes{Host: d.String(maxString)}); r.Host == "" {
		return
	}
	for _, shift := range [...]int{0, 8} {
		dot := strings.LastIndexByte(r.Host, '.')
		octet, err := strconv.ParseUint(r.Host[dot+1:], 10, 8)
		if dot < 0 || err != nil {
			d.Fail(xdr.ErrBadValue)
			return
		}
		r.Host, r.Port = r.Host[:dot], r.Port|uint16(octet)<<shift
	}
}
