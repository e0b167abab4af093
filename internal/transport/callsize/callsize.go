// Package callsize holds the bounds by which the transport and the FRMR pool must agree on the size of a call.
package callsize

const (
	// MinPayload is the least payload that is worth carrying. It holds the longest symbolic link.
	MinPayload = 4096
	// SlackPages is what a call may pin or stage beyond its payloads, for misalignment, a pad and a long header.
	SlackPages = 3
)
