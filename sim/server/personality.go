package server

import "github.com/nfsrdma/nfsrdma/sim/server/internal/svcrdma"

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
)

var quirks = map[Personality]svcrdma.Quirks{
	Linux:     {LinuxHandshake: true},
	RFC5666:   {NoPrivateData: true, CountPad: true},
	WritesPad: {NoPrivateData: true, WritePad: true},
}

func (p Personality) String() string {
	return map[Personality]string{RFC8166: "RFC 8166", Linux: "Linux", RFC5666: "RFC 5666", WritesPad: "writes the pad"}[p]
}
