package svcrdma

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// answerAtOnce serves a call on the completion path, which saves waking a worker, and reports whether it could.
func (c *conn) answerAtOnce(received verbs.Completion) bool {
	w := c.prompt.Load()
	if w == nil {
		return false
	}
	message, _ := c.receives.at(int(received.ID), int(received.Length))
	inline, err := w.parse(message)
	h := &w.header
	if err != nil || len(h.Reads)+len(h.Writes)+len(h.Reply) > 0 || !c.Dispatcher.Immediate(inline) || !c.sends.reserve() {
		return false
	}
	defer w.call.Release()
	c.ImmediateCalls.Add(1)
	mistake := w.answer(w.assemble(inline))
	if err = errors.Join(w.planMistake(mistake), w.rearm(received.ID)); err == nil && !errors.Is(mistake, errIgnored) {
		if err = w.reply.encode(); err == nil {
			c.sends.gather(sendRequest(0), w.reply.encoded)
		}
	}
	if err != nil {
		c.fail(err)
	}
	return true
}
