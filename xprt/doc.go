// Package xprt is the RPC-over-RDMA version 1 client transport (RFC 8166, and RFC 5666 where an older server needs it).
// It carries any ONC RPC program, on any [verbs.Device], in either registration mode.
//
// A message that fits under the inline threshold is copied into a Send. Anything larger stays where the caller has
// it, and is exposed to the server as a chunk for the length of the call:
//
//	call                                  reply
//	fits                   inline         Reply and Sink fit     inline
//	fits without Payload   Read chunk     fits without Sink      Write chunk
//	otherwise              position zero  otherwise              Reply chunk
//
// # Guarantees
//
// When RoundTrip returns, by reply, error or cancellation, the server can no longer reach the call's memory. If that
// cannot be arranged in a moment the connection is closed first, and a server that still uses a cancelled call's keys
// ends the connection too. Either way the other calls are sent again and do not fail. So cancelling is safe but not
// free: let a call finish if it can.
//
// A lost connection is replaced when a call next needs it. Each unanswered call then goes out again with the same XID
// and new keys. No call is sent twice on one connection, nor beyond the server's credit grant.
//
// # Several connections
//
// Each try of a call takes a live connection, on any of the paths given to [DialPaths]. A connection that gives no reply
// for a second is probed with NULL, and ended if that goes unanswered for two more while another answers. With several
// paths, lost connections are replaced without waiting for a call.
//
// # Calls from the server
//
// With [Config.Backchannel] the server may make calls on the same connections (RFC 8167). They have credits, buffers and
// queue entries of their own, so neither direction waits for the other. They travel inline: one that has chunks, or whose
// reply would need one, is answered with ERR_CHUNK. Lost connections are then replaced without waiting for a call too.
package xprt
