package nfs4client

import (
	"errors"
	"fmt"
	"net"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

var (
	errClosed      = withOutcome(net.ErrClosed, false)
	errSessionLost = errors.New("the server has lost the session")
)

func protocolError(op nfs4.Op, problem string) error {
	return fmt.Errorf("%w: %v: %s", rpc.ErrProtocol, op, problem)
}

// refused reports whether err is the server's answer to an operation.
func refused(err error) bool {
	_, is := errors.AsType[nfs4.Status](err)
	return is
}

// withOutcome returns the error of a call that fails because of cause, which is not the call's own: it concerns something
// that the call waited for, such as a slot or a recovery.
func withOutcome(cause error, mayHaveRun bool) error {
	if mayHaveRun {
		return outcomeError{cause, rpc.ErrMayHaveRun}
	}
	return outcomeError{cause, rpc.ErrNotSent}
}

// An outcomeError matches its cause, but has an outcome of its own. It does not unwrap, so that a status in the cause
// cannot pass for the answer to this call.
type outcomeError struct{ cause, outcome error }

func (e outcomeError) Error() string { return fmt.Sprintf("%v (%v)", e.cause, e.outcome) }

func (e outcomeError) Is(target error) bool {
	if errors.Is(target, rpc.ErrNotSent) || errors.Is(target, rpc.ErrMayHaveRun) {
		return errors.Is(target, e.outcome)
	}
	return errors.Is(e.cause, target)
}
