package tcprpc

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestChoiceOfSourcePort(t *testing.T) {
	const free = 800
	privileged := func(port int) error {
		if port != 0 && port != free {
			return syscall.EADDRINUSE
		}
		return nil
	}
	only := func(err error) func(int) error {
		return func(port int) error {
			if port != 0 {
				return err
			}
			return nil
		}
	}
	for name, c := range map[string]struct {
		last    int
		policy  SourcePort
		system  func(port int) error
		want    int
		wantErr error
	}{
		"any":                      {policy: AnyPort, system: privileged},
		"the last port again":      {last: free, policy: AnyPort, system: privileged, want: free},
		"the last port is taken":   {last: 700, policy: RequireReserved, system: privileged, want: free},
		"preferred and permitted":  {policy: PreferReserved, system: privileged, want: free},
		"preferred, not permitted": {policy: PreferReserved, system: only(syscall.EACCES)},
		"preferred, all taken":     {policy: PreferReserved, system: only(syscall.EADDRNOTAVAIL)},
		"required, not permitted":  {policy: RequireReserved, system: only(syscall.EACCES), wantErr: ErrNoReservedPort},
		"required, all taken":      {policy: RequireReserved, system: only(syscall.EADDRINUSE), wantErr: ErrNoReservedPort},
		"refused": {
			policy: PreferReserved, system: only(syscall.ECONNREFUSED), wantErr: syscall.ECONNREFUSED,
		},
	} {
		t.Run(name, func(t *testing.T) {
			used := -1
			_, err := pickPort(c.last, c.policy, func(port int) (*net.TCPConn, error) {
				used = port
				return nil, c.system(port)
			})
			require.ErrorIs(t, err, c.wantErr)
			if err == nil {
				assert.Equal(t, c.want, used)
			}
		})
	}
}

func TestRequiredReservedPortIsUsedOrRefused(t *testing.T) {
	from := make(chan uint16, 1)
	address := serve(t, func(p *peer) { from <- netip.MustParseAddrPort(p.RemoteAddr().String()).Port() })
	transport, err := Dial(t.Context(), address, Config{SourcePort: RequireReserved})
	if errors.Is(err, ErrNoReservedPort) {
		require.ErrorIs(t, err, syscall.EACCES) // The test runs without privilege.
		return
	}
	require.NoError(t, err)
	assert.Less(t, <-from, uint16(1024))
	require.NoError(t, transport.Close())
}

func TestRedialKeepsItsPortOnABusyHost(t *testing.T) {
	listen := func() net.Listener {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		return listener
	}
	for range 10 {
		other := listen()
		for range 100 {
			bystander, err := new(net.Dialer).DialContext(t.Context(), "tcp", other.Addr().String())
			require.NoError(t, err)
			t.Cleanup(func() { _ = bystander.Close() })
		}
	}
	moved := 0
	for range 200 {
		var d dialer
		var ports [2]int
		address := listen().Addr().String()
		for i := range ports {
			socket, err := d.dial(t.Context(), rpc.Path{Server: address}, AnyPort)
			require.NoError(t, err)
			require.NoError(t, errors.Join(socket.SetLinger(0), socket.Close()))
			ports[i] = d.lastPort
		}
		if ports[0] != ports[1] {
			moved++
		}
	}
	assert.LessOrEqual(t, moved, 2, "another process can take a port only in the instant between two dials")
}
