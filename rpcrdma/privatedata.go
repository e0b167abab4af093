package rpcrdma

import "bytes"

// The range of inline thresholds that private data can state, in steps of MinInline.
const (
	// MinInline is also the threshold of a peer that states none.
	MinInline = 1024
	MaxInline = 256 * MinInline
)

const (
	privateDataPrefix      = "\xf6\xab\x0e\x18\x01" // The format identifier, then version 1.
	flagRemoteInvalidation = 0x01
)

// PrivateData is what a peer announces about itself while connecting (RFC 8797).
type PrivateData struct {
	// RemoteInvalidation is the R flag: the peer accepts Send With Invalidate.
	RemoteInvalidation bool
	// SendSize and ReceiveSize are the largest Sends that the peer makes and takes.
	SendSize, ReceiveSize int
}

// Append appends the encoded p to b. Sizes are rounded down to a step and clamped to the range.
func (p PrivateData) Append(b []byte) []byte {
	var flags byte
	if p.RemoteInvalidation {
		flags = flagRemoteInvalidation
	}
	size := func(n int) byte { return byte(min(max(n, MinInline), MaxInline)/MinInline - 1) }
	return append(append(b, privateDataPrefix...), flags, size(p.SendSize), size(p.ReceiveSize))
}

// ParsePrivateData finds the message at any offset in b. If there is none, it returns the protocol's defaults
// and false.
func ParsePrivateData(b []byte) (p PrivateData, found bool) {
	_, body, _ := bytes.Cut(b, []byte(privateDataPrefix))
	if len(body) < 3 {
		return PrivateData{SendSize: MinInline, ReceiveSize: MinInline}, false
	}
	return PrivateData{
		RemoteInvalidation: body[0]&flagRemoteInvalidation != 0,
		SendSize:           (int(body[1]) + 1) * MinInline,
		ReceiveSize:        (int(body[2]) + 1) * MinInline,
	}, true
}
