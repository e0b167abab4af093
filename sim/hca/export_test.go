package hca

import (
	"net"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// Adopt starts a listener's iWARP link on any socket, as if the handshake were over.
func Adopt(pd verbs.ProtectionDomain, conn net.Conn, config verbs.QPConfig, crc bool) (verbs.QueuePair, error) {
	startup := iwarp.Startup{Reply: true, CRC: crc, IRD: uint16(config.InboundReads), ORD: uint16(config.OutboundReads)}
	return pd.(*domain).connect(&config, func(q *queuePair) error { return startLink(q, conn, &startup, &startup) })
}

// PageOffset returns where memory starts within its page.
func PageOffset(memory []byte) int { return int(address(memory) % pageSize) }

// BeginPoll takes the reader's turn as Poll does. The function that it returns ends the turn as if the read gave err.
func BeginPoll(qp verbs.QueuePair) (end func(err error)) {
	r := qp.(pollingQueuePair).Poller.(*reader)
	r.turn.Lock()
	return func(err error) {
		r.err = err
		r.endTurn()
	}
}
