package verbstest

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/verbs"
)

func checkAttributes(t *testing.T, a verbs.Attributes) {
	assert.NotEmpty(t, a.Name)
	for _, n := range []int{a.PageSize, a.MaxSendDepth, a.MaxReceiveDepth, a.MaxCQDepth, a.MaxReads, a.Vectors} {
		assert.Positive(t, n, "%+v", a)
	}
}

func connectionCases() []testCase {
	return []testCase{
		{"PrivateDataAndReadDepthArrive", privateData},
		{"FirstReceivesArePostedInTime", firstReceives},
		{"DialComesFromItsLocalAddress", localAddress},
		{"PortOfAClosedConnectionIsGivenAgain", portAgain},
		{"PortInUseGivesAnother", portInUse},
		{"RejectFailsTheDial", reject},
		{"DialFailsWithoutAListener", noListener},
		{"DialHonoursItsContext", cancelledDial},
		{"DisconnectReachesThePeer", disconnect},
		{"WhatIsInUseCannotBeClosed", busy},
		{"BadConfigIsRefused", badConfig},
	}
}

func privateData(t *testing.T, p pair) {
	p.a.Config.PrivateData = bytes.Repeat([]byte{0xa1}, verbs.MaxPrivateData)
	p.b.Config.PrivateData = []byte("listener")
	p.a.Config.InboundReads, p.b.Config.OutboundReads = 8, 8
	a, b := p.connect()
	assert.Equal(t, a.Config.PrivateData, bytes.TrimRight(b.QP.Peer().PrivateData, "\x00"))
	assert.Equal(t, b.Config.PrivateData, bytes.TrimRight(a.QP.Peer().PrivateData, "\x00"))
	assert.Equal(t, 8, b.QP.Peer().InboundReads)
	_, _, err := net.SplitHostPort(b.QP.Peer().Addr)
	assert.NoError(t, err)
}

func firstReceives(t *testing.T, p pair) {
	room := make([]byte, 5)
	p.b.Config.Receives = []verbs.ReceiveRequest{{ID: 7, Local: p.b.Register(room, verbs.LocalWrite).Local()}}
	hello := p.a.Register([]byte("hello"), 0)
	Connect(p.a, p.b, p.Address)
	p.a.Do(verbs.SendRequest{Op: verbs.OpSend, Local: hello.Local()})
	assert.Equal(t, verbs.Completion{ID: 7, Op: verbs.OpReceive, Length: 5}, p.b.Next())
	assert.Equal(t, "hello", string(room))
}

func localAddress(t *testing.T, p pair) {
	// The devices of a Setup are on one host, so the listener's address is the dialer's too.
	p.a.Config.LocalAddr = netip.MustParseAddrPort(p.Address).Addr()
	a, b := p.connect()
	from := netip.MustParseAddrPort(b.QP.Peer().Addr)
	assert.Equal(t, p.a.Config.LocalAddr.WithZone(""), from.Addr().WithZone(""))
	assert.Equal(t, localPort(t, a), from.Port())
}

func localPort(t *testing.T, e *End) uint16 {
	reporter, ok := e.QP.(verbs.PortReporter)
	if !ok {
		t.Skip("the device does not report ports")
	}
	require.NotZero(t, reporter.LocalPort())
	return reporter.LocalPort()
}

// dialFrom makes another connection, whose dialer asks for port.
func (p pair) dialFrom(t *testing.T, port uint16) (a, b *End) {
	p.a, p.b = NewEnd(t, p.Dialer), NewEnd(t, p.Listener)
	p.a.Config.LocalPort = port
	return p.connect()
}

func portAgain(t *testing.T, p pair) {
	a, _ := p.connect()
	// Another program may take the port while it is free, but not every time.
	for range 3 {
		port := localPort(t, a)
		require.NoError(t, a.QP.Close())
		var b *End
		if a, b = p.dialFrom(t, port); localPort(t, a) == port {
			assert.Equal(t, port, netip.MustParseAddrPort(b.QP.Peer().Addr).Port())
			return
		}
	}
	assert.Fail(t, "each connection came from a new port")
}

func portInUse(t *testing.T, p pair) {
	first, peer := p.connect()
	second, _ := p.dialFrom(t, localPort(t, first))
	assert.NotEqual(t, localPort(t, first), localPort(t, second))
	first.Sync(peer)
}

func reject(t *testing.T, p pair) {
	err := p.a.dial(p.b, p.Address, func(request verbs.ConnRequest) { assert.NoError(t, request.Reject()) })
	assert.ErrorIs(t, err, verbs.ErrRejected)
}

func noListener(t *testing.T, p pair) {
	l, err := p.b.Device.Listen(p.Address)
	require.NoError(t, err)
	require.NoError(t, l.Close())
	_, err = l.Next()
	assert.ErrorIs(t, err, net.ErrClosed)

	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	defer cancel()
	_, err = p.a.PD.Dial(ctx, l.Addr(), p.a.Config)
	assert.Error(t, err)
	assert.NoError(t, ctx.Err(), "the refusal comes before the deadline")
}

func cancelledDial(t *testing.T, p pair) {
	l, err := p.b.Device.Listen(p.Address)
	require.NoError(t, err)
	defer l.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	requests := make(chan verbs.ConnRequest, 1)
	go func() {
		request, _ := l.Next()
		cancel()
		requests <- request
	}()
	_, err = p.a.PD.Dial(ctx, l.Addr(), p.a.Config)
	require.ErrorIs(t, err, context.Canceled)
	_ = (<-requests).Reject() // The dialer has gone, which a device may or may not report.
}

func disconnect(t *testing.T, p pair) {
	a, b := p.connect()
	assert.NoError(t, a.QP.Err())
	a.QP.Disconnect()
	assert.ErrorIs(t, a.Failure(), verbs.ErrDisconnected)
	assert.ErrorIs(t, b.Failure(), verbs.ErrDisconnected)
}

func busy(t *testing.T, p pair) {
	a, _ := p.connect()
	assert.ErrorIs(t, a.Config.CQ.Close(), verbs.ErrBusy)
	assert.ErrorIs(t, a.PD.Close(), verbs.ErrBusy)
	assert.ErrorIs(t, a.Device.Close(), verbs.ErrBusy)
	require.NoError(t, a.QP.Close())
	assert.NoError(t, a.QP.Close(), "a second Close is harmless")
}

func badConfig(t *testing.T, p pair) {
	config := p.a.Config
	config.SendDepth = p.a.Device.Attributes().MaxSendDepth + 1
	_, err := p.a.PD.Dial(t.Context(), p.Address, config)
	assert.ErrorIs(t, err, verbs.ErrInvalidRequest)
	_, err = p.a.PD.Register(nil, verbs.LocalWrite)
	assert.ErrorIs(t, err, verbs.ErrInvalidRequest)
	_, err = p.a.Device.CreateCQ(verbs.CQConfig{Depth: 1})
	assert.ErrorIs(t, err, verbs.ErrInvalidRequest, "no handler")
}
