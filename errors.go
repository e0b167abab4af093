package nfsrdma

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
)

// A Stage is one step of mounting.
type Stage uint8

// The stages. Later releases may add others, so their numbers need not follow the order in which they run.
const (
	StageSource Stage = iota + 1
	StageOption
	StageResolve
	StagePortmap
	StageMount
	StageDevice
	StageConnect
	StageNFS
)

var stageNames = map[Stage]string{
	StageSource: "source", StageOption: "option", StageResolve: "resolve", StagePortmap: "portmap",
	StageMount: "MOUNT", StageDevice: "device", StageConnect: "connect", StageNFS: "NFS",
}

// String returns the word that begins the message of an [Error] from this stage.
func (s Stage) String() string { return stageNames[s] }

// An Error is a failure to parse, dial or mount. Every error that this package returns is one.
type Error struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	Stage Stage
	// Subject is what the stage worked on: an address, or a source, option or device as it was named.
	Subject string
	Err     error
	// Hint says what to try. It may be empty.
	Hint string

	// noMountd says that no MOUNT service answered.
	noMountd bool
}

// Error returns one line, without control characters whatever the server or the user sent.
func (e *Error) Error() string {
	line := e.Stage.String() + " " + e.Subject + ": " + describe(e.Err)
	if e.Hint != "" {
		line += "; " + e.Hint
	}
	return printable(line)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// describe returns the message of err without the addresses and system calls that package net adds.
func describe(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		cause := op.Err
		if call, ok := errors.AsType[*os.SyscallError](cause); ok {
			cause = call.Err
		}
		return strings.Replace(err.Error(), op.Error(), cause.Error(), 1)
	}
	return err.Error()
}

// printable escapes the control characters in s, so that a server's text cannot drive the user's terminal.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
