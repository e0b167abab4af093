package sockio

import "syscall"

// A Meter tells a TCP connection that is slow from one that is dead. The zero value is ready.
type Meter struct{ last counters }

// counters are the kernel's, for one connection.
type counters struct {
	received, acknowledged uint64
	// backlog is whether bytes wait to be sent, because the network or the peer is slower than the writer.
	backlog bool
}

// Moving reports whether, since its last call, bytes have arrived or a backlog has been draining. Other acknowledgements
// show nothing: the kernel of a stalled peer gives them for as long as its buffer has room. It is false except on Linux.
func (m *Meter) Moving(socket syscall.RawConn) bool {
	last := m.last
	_ = socket.Control(func(fd uintptr) { m.last = readCounters(fd) }) // A closed socket does not move.
	return m.last.received > last.received || last.backlog && m.last.acknowledged > last.acknowledged
}
