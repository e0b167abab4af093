package rpcmsg

import "encoding/binary"

// DirectionSize is how much of a message shows its direction: the XID and the msg_type.
const DirectionSize = 8

// IsCall reports whether message begins as a call does. An XID alone does not tell, since the two ends of a connection
// choose theirs independently (RFC 8167 §2.4.1).
func IsCall(message []byte) bool { return hasType(message, Call) }

// IsReply reports whether message begins as a reply does.
func IsReply(message []byte) bool { return hasType(message, Reply) }

func hasType(message []byte, msgType uint32) bool {
	return len(message) >= DirectionSize && binary.BigEndian.Uint32(message[4:]) == msgType
}
