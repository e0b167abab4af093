package svcrdma

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// answerImmediately serves a call in the completion handler, which saves waking a worker. It reports false if the call
// has chunks or might have to wait, and so needs a worker.
func (c *conn) answerImmediately(received verbs.Completion) bool {
	w := c.handlerWorker.Load()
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
	callErr := w.answer(w.assemble(inline))
	if err = errors.Join(w.planErrorReply(callErr), w.repostReceive(received.ID)); err == nil && !errors.Is(callErr, errIgnored) {
		if err = w.reply.encode(); err == nil {
			c.sends.gather(sendRequest(0), w.reply.encoded)
		}
	}
	if err != nil {
		c.fail(err)
	}
	return true
}
