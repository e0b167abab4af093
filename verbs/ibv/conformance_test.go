//go:build ibverbs && linux && cgo && adapters

package ibv_test

import (
	"cmp"
	"flag"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

var addresses = flag.String("addresses", "", "this machine's own addresses on the adapters to test, separated by commas")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, name string) verbs.Device {
	device, err := ibv.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, device.Close()) })
	return device
}

func TestConformance(t *testing.T) {
	require.NotEmpty(t, *addresses, "-addresses is required")
	for text := range strings.SplitSeq(*addresses, ",") {
		ip := netip.MustParseAddr(text)
		name, err := ibv.Route(t.Context(), ip)
		require.NoError(t, err)
		require.Contains(t, ibv.Installed(), name)
		t.Run(name+"/"+text, func(t *testing.T) {
			verbstest.Run(t, func(t *testing.T) verbstest.Setup {
				return verbstest.Setup{
					Dialer: open(t, name), Listener: open(t, name), Address: netip.AddrPortFrom(ip, 0).String(),
					FlushesLocalErrors: strings.HasPrefix(name, "rxe"),
				}
			})
		})
	}
}

func TestCloseEndsEveryWaitingNext(t *testing.T) {
	first, _, _ := strings.Cut(*addresses, ",")
	ip := netip.MustParseAddr(first)
	name, err := ibv.Route(t.Context(), ip)
	require.NoError(t, err)
	device := open(t, name)
	for range 20 {
		l, err := device.Listen(netip.AddrPortFrom(ip, 0).String())
		require.NoError(t, err)
		ended := make(chan error)
		for range 4 {
			go func() {
				_, err := l.Next()
				ended <- err
			}()
		}
		time.Sleep(5 * time.Millisecond) // They are most likely waiting by then.
		go func() { ended <- cmp.Or(l.Close(), net.ErrClosed) }()
		for range 5 {
			select {
			case err := <-ended:
				require.ErrorIs(t, err, net.ErrClosed)
			case <-time.After(10 * time.Second):
				require.FailNow(t, "Next or Close is stuck")
			}
		}
	}
}

func TestUnknownDeviceIsRefused(t *testing.T) {
	_, err := ibv.Open("no such")
	assert.ErrorIs(t, err, ibv.ErrNoDevice)
}

// eachAddress runs test on the device of each address, which it is given with port 0.
func eachAddress(t *testing.T, test func(t *testing.T, device verbs.Device, address netip.AddrPort)) {
	for text := range strings.SplitSeq(*addresses, ",") {
		t.Run(text, func(t *testing.T) {
			ip := netip.MustParseAddr(text)
			name, err := ibv.RouteFrom(t.Context(), ip, ip)
			require.NoError(t, err)
			test(t, open(t, name), netip.AddrPortFrom(ip, 0))
		})
	}
}

func TestDialTakesItsPortIfItIsFree(t *testing.T) {
	eachAddress(t, func(t *testing.T, device verbs.Device, address netip.AddrPort) {
		sourceOf := func(local netip.Addr, port uint16) netip.AddrPort {
			a, b := verbstest.NewEnd(t, device), verbstest.NewEnd(t, device)
			a.Config.LocalAddr, a.Config.LocalPort = local, port
			verbstest.Connect(a, b, address.String())
			seen := netip.MustParseAddrPort(b.QP.Peer().Addr)
			assert.Equal(t, seen.Port(), a.QP.(verbs.PortReporter).LocalPort())
			return seen
		}
		for port, local := range map[uint16]netip.Addr{20051: {}, 20052: address.Addr()} {
			assert.Equal(t, netip.AddrPortFrom(address.Addr(), port), sourceOf(local, port))
			assert.NotEqual(t, port, sourceOf(local, port).Port(), "the first connection has it")
		}

		// On iWARP the port is TCP's too. Elsewhere the two do not meet.
		socket, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		require.NoError(t, err)
		defer socket.Close()
		port := socket.Addr().(*net.TCPAddr).AddrPort().Port()
		assert.Equal(t, ibv.ProtocolOf(device.Attributes().Name) != ibv.IWARP, sourceOf(netip.Addr{}, port).Port() == port)
	})
}

func TestQueueThatIsTooDeepIsExhaustion(t *testing.T) {
	eachAddress(t, func(t *testing.T, device verbs.Device, address netip.AddrPort) {
		ibv.Overstate(device)
		limits, e := device.Attributes(), verbstest.NewEnd(t, device)
		_, err := device.CreateCQ(verbs.CQConfig{Depth: limits.MaxCQDepth, Handle: func([]verbs.Completion) {}})
		assert.ErrorIs(t, err, verbs.ErrExhausted)
		e.Config.SendDepth = limits.MaxSendDepth
		_, err = e.PD.Dial(t.Context(), address.String(), e.Config)
		assert.ErrorIs(t, err, verbs.ErrExhausted)
	})
}
