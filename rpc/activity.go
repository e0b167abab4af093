package rpc

import (
	"net/netip"
	"time"
)

// An ActivityReporter is a Transport that says what it is doing now.
type ActivityReporter interface {
	// Activity never waits for the server.
	Activity() Activity
}

// Activity is what a transport is doing at one moment.
type Activity struct {
	// InFlight counts the calls that have not returned, including those that wait for a connection, a credit or memory.
	InFlight int `json:"in_flight"`
	// OldestCall is the age of the oldest of them, or zero.
	OldestCall time.Duration `json:"oldest_call_ns"`
	// Connections has an entry for each of the nconnect connections.
	Connections []ConnectionActivity `json:"connections"`
}

// A ConnectionState says whether a connection can carry calls, and if not, why.
type ConnectionState string

// The values of ConnectionState.
const (
	// StateConnected does not mean that the server answers. The age of the oldest call shows that.
	StateConnected ConnectionState = "connected"
	// StateSilent means that the connection is up, but is avoided because it owes a reply while others answer.
	StateSilent ConnectionState = "silent"
	// StateDialling means that the connection is being made, or waits for the replies to its first calls.
	StateDialling ConnectionState = "dialling"
	// StateDown means that the latest dial failed.
	StateDown ConnectionState = "down"
	// StateIdle means that the connection has ended, and has not been dialled since. The next call does that.
	StateIdle ConnectionState = "idle"
)

// ConnectionActivity describes one of the nconnect connections.
type ConnectionActivity struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Server and Local are those of the connection's [Path].
	Server string          `json:"server"`
	Local  netip.Addr      `json:"local,omitzero"`
	State  ConnectionState `json:"state"`
	// InFlight counts the calls that are sent on the connection, or wait on it for a credit or memory.
	InFlight int `json:"in_flight"`
	// OldestCall is the age of the oldest of them, or zero. It includes the call's time on earlier connections.
	OldestCall time.Duration `json:"oldest_call_ns"`
	// SinceReply is the time since the latest reply, even if the connection has ended. It is zero if there was none.
	SinceReply time.Duration `json:"since_reply_ns"`
	// Credits is the number of calls that may be unanswered. It is zero over TCP, and while there is no connection.
	Credits int `json:"credits"`
	// Error is why the latest dial failed or the latest connection ended. It stays after a new connection is made.
	Error string `json:"error,omitempty"`
}
