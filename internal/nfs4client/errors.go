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
	// errAddressChanged is how Linux refuses a first CREATE_SESSION from another address than its EXCHANGE_ID came from.
	errAddressChanged = errors.New("the server saw this client's address change while it made a session")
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

// As finds what the cause holds, unless that is a status.
func (e outcomeError) As(target any) bool { return !refused(e.cause) && errors.As(e.cause, target) }
