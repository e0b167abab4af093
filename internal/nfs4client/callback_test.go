package nfs4client

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// stoppedBackchannel returns one whose client has a session, but starts no call.
func stoppedBackchannel() *Backchannel {
	b, c := new(Backchannel), &Client{delegations: newDelegationTable()}
	c.background, c.stop = context.WithCancel(context.Background())
	c.stop()
	c.session.Store(newSession(nfs4.SessionID{1}, nfs4.Channel{Slots: 1}, 1))
	b.client.Store(c)
	return b
}

func encodeOp(op nfs4.CallbackOp, args CodeFunc) []byte {
	c := nfs4.Coder{Out: xdr.AppendUint32(nil, uint32(op))}
	args(&c)
	return c.Out
}

func encodeCallback(ops ...[]byte) []byte {
	var c nfs4.Coder
	(&nfs4.CallbackArgs{Minor: 1, Count: uint32(len(ops))}).Code(&c)
	return append(c.Out, slices.Concat(ops...)...)
}

func sequenceOp(session byte, slot uint32) []byte {
	return encodeOp(nfs4.CallbackSequence, (&nfs4.CallbackSequenceArgs{
		SequenceArgs: nfs4.SequenceArgs{Session: nfs4.SessionID{session}, Sequence: 1, Slot: slot},
	}).Code)
}

var (
	recallOp    = encodeOp(nfs4.CallbackRecall, (&nfs4.RecallArgs{File: nfs4.Handle("f")}).Code)
	recallAnyOp = encodeOp(nfs4.CallbackRecallAny, (&nfs4.RecallAnyArgs{Keep: 3, Kinds: nfs4.Bitmap{1}}).Code)
	notifyOp    = encodeOp(nfs4.CallbackNotifyLock, (&nfs4.NotifyLockArgs{File: nfs4.Handle("f")}).Code)
)

func answerTo(t *testing.T, args []byte) ([]byte, error) {
	procedure := rpc.Procedure{Program: nfs4.CallbackProgram, Version: nfs4.CallbackVersion, Number: nfs4.ProcCompound}
	return stoppedBackchannel().answer(t.Context(), rpc.Callback{Procedure: procedure, Args: args})
}

func TestCallbackGetsTheStatusOfRFC8881(t *testing.T) {
	sequence := sequenceOp(1, 0)
	for _, c := range []struct {
		want nfs4.Status
		ops  [][]byte
	}{
		{nfs4.OK, [][]byte{sequence, recallOp}},
		{nfs4.OK, [][]byte{sequence, recallAnyOp}},
		{nfs4.OK, [][]byte{sequence, notifyOp}},
		{nfs4.ErrOpNotInSession, [][]byte{recallOp}},
		{nfs4.ErrSequencePos, [][]byte{sequence, sequence}},
		{nfs4.ErrBadSession, [][]byte{sequenceOp(2, 0)}},
		{nfs4.ErrBadSlot, [][]byte{sequenceOp(1, 1)}},
		{nfs4.ErrTooManyOps, [][]byte{sequence, recallOp, recallOp}},
		{nfs4.ErrBadXDR, [][]byte{sequence, recallOp[:12]}},
		{nfs4.ErrNotSupp, [][]byte{sequence, xdr.AppendUint32(nil, uint32(nfs4.CallbackGetattr))}},
		{nfs4.ErrOpIllegal, [][]byte{sequence, xdr.AppendUint32(nil, 99)}},
	} {
		reply, err := answerTo(t, encodeCallback(c.ops...))
		require.NoError(t, err)
		d := xdr.NewDecoder(reply)
		var res nfs4.CompoundRes
		res.Code(&nfs4.Coder{In: &d})
		assert.Equal(t, c.want, res.Status)
		assert.EqualValues(t, len(c.ops), res.Count, "with status %d", uint32(c.want))
	}
}

func FuzzCallback(f *testing.F) {
	for _, op := range [][]byte{recallOp, recallAnyOp, notifyOp} {
		f.Add(encodeCallback(sequenceOp(1, 0), op))
	}
	f.Fuzz(func(t *testing.T, args []byte) {
		reply, _ := answerTo(t, args)
		assert.LessOrEqual(t, len(reply), len(args)+64)
	})
}
