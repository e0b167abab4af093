// Package rpcmsg holds the numbers of the ONC RPC message (RFC 5531) that the client and the server share.
package rpcmsg

// Version is the version of the RPC protocol itself.
const Version = 2

// The values of msg_type, reply_stat and reject_stat (§9).
const (
	Call  = 0
	Reply = 1

	Accepted = 0
	Denied   = 1

	RPCMismatch = 0
	AuthError   = 1
)

// The limits of a credential or verifier (§8.2), and of AUTH_SYS (appendix A).
const (
	MaxAuthBody    = 400
	MaxMachineName = 255
	MaxGroups      = 16
)
