package callback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func words(w ...uint32) []byte { return xdr.AppendWords(nil, w...) }

// The words of each message are written out from RFC 5531 §9.
var replies = map[string]struct {
	call, reply []byte
	err         error
}{
	"success":        {call: words(7, 0, 2, 9, 1, 1, 0, 0, 0, 0, 42), reply: words(7, 1, 0, 0, 0, 0, 42)},
	"no RPC version": {call: words(7, 0)},
	"RPC version 3":  {call: words(7, 0, 3), reply: words(7, 1, 1, 0, 2, 2)},
	"no credential":  {call: words(7, 0, 2, 9, 1, 1, 0), reply: words(7, 1, 1, 1, 1)},
	"RPCSEC_GSS":     {call: words(7, 0, 2, 9, 1, 1, 6, 0, 0, 0), reply: words(7, 1, 1, 1, 1)},
	"short AUTH_SYS": {call: words(7, 0, 2, 9, 1, 1, 1, 4, 0, 0, 0), reply: words(7, 1, 1, 1, 1)},
	"no verifier":    {call: words(7, 0, 2, 9, 1, 1, 0, 0), reply: words(7, 1, 1, 1, 3)},
	"other verifier": {call: words(7, 0, 2, 9, 1, 1, 0, 0, 1, 0), reply: words(7, 1, 1, 1, 3)},
	"odd results":    {call: append(words(7, 0, 2, 9, 1, 1, 0, 0, 0, 0), 1), reply: words(7, 1, 0, 0, 0, 5)},
	"failure":        {call: words(7, 0, 2, 9, 1, 1, 0, 0, 0, 0), err: errors.New("failed"), reply: words(7, 1, 0, 0, 0, 5)},
	"refusal without a reason": {
		call: words(7, 0, 2, 9, 1, 1, 0, 0, 0, 0), err: &rpc.AcceptError{}, reply: words(7, 1, 0, 0, 0, 5),
	},
	"wrapped refusal": {
		call: words(7, 0, 2, 9, 1, 1, 0, 0, 0, 0), reply: words(7, 1, 0, 0, 0, 2, 3, 4),
		err: fmt.Errorf("version: %w", &rpc.AcceptError{Stat: rpc.ProgMismatch, Low: 3, High: 4}),
	},
}

func TestEachFaultOfACallGetsItsReply(t *testing.T) {
	for name, c := range replies {
		handler := func(_ context.Context, call rpc.Callback) ([]byte, error) { return call.Args, c.err }
		assert.Equal(t, c.reply, reply(t.Context(), handler, c.call), name)
	}
}

func TestCredentialsCompareEqualWhateverTheirStamp(t *testing.T) {
	var got rpc.Callback
	reply(t.Context(), func(_ context.Context, call rpc.Callback) ([]byte, error) {
		got = call
		return nil, nil
	}, words(7, 0, 2, 9, 8, 6, 1, 28, 12345, 1, 'm'<<24, 10, 20, 1, 30, 0, 0))
	assert.Equal(t, rpc.Procedure{Program: 9, Version: 8, Number: 6}, got.Procedure)
	assert.Equal(t, rpc.AuthSys{Machine: "m", UID: 10, GID: 20, Groups: []uint32{30}}.Credential(), got.Credential)
}

func TestCreditsAreChecked(t *testing.T) {
	for _, credits := range []int{-1, maxCredits + 1} {
		_, err := NewService(rpc.Backchannel{Credits: credits})
		assert.ErrorContains(t, err, "is not from 1 to 64")
	}
}

func FuzzReply(f *testing.F) {
	for _, c := range replies {
		f.Add(c.call)
	}
	f.Add(rpc.AppendCall(nil, rpc.Procedure{}, rpc.AuthSys{Machine: "m", Groups: []uint32{1}}.Credential()))
	f.Fuzz(func(t *testing.T, message []byte) {
		var args []byte
		answer := reply(t.Context(), func(_ context.Context, call rpc.Callback) ([]byte, error) {
			args = call.Args
			return args, nil
		}, message)
		if answer == nil {
			require.False(t, len(message) >= 12 && slices.Equal(message[4:8], words(0)), "a call got no reply")
			return
		}
		require.Equal(t, message[:4], answer[:4])
		results, err := rpc.ParseReply(answer)
		require.NotErrorIs(t, err, rpc.ErrProtocol)
		require.True(t, err != nil || slices.Equal(args, results))
	})
}
