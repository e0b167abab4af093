package xprt

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A buffer is one Send's worth of registered memory.
type buffer struct {
	bytes   []byte
	segment verbs.Segment
}

// registerBuffers makes the send and receive buffers of every lane. They outlive connections, so that nothing else
// can take their locked memory during a reconnect. If others have left too little of it, there are fewer credits.
func (t *Transport) registerBuffers() error {
	for {
		s := withinPinLimit(&t.config, &t.device)
		bytes := make([]byte, t.config.Connections*s.bufferBytes())
		memory, err := t.pd.Register(bytes, verbs.LocalWrite)
		if errors.Is(err, verbs.ErrExhausted) && s.credits > 1 {
			t.config.Credits = s.credits / 2
			continue
		}
		if err != nil {
			return err
		}
		t.memory = memory
		for start := 0; start < len(bytes); start += s.inline {
			end := start + s.inline
			t.buffers = append(t.buffers, buffer{bytes: bytes[start:end:end], segment: memory.Local().Slice(start, s.inline)})
		}
		return nil
	}
}

// buffersOf returns the send and receive buffers of one lane, which is one of the nconnect connections.
func (t *Transport) buffersOf(lane int) (sends, receives []buffer) {
	share := t.buffers[lane*(len(t.buffers)/t.config.Connections):]
	return share[:t.sizes.slots()], share[t.sizes.slots():][:t.sizes.receiveDepth()]
}
