//go:build guest

package adapters

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/verbs/ibv"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// waitLimit bounds each wait. Only a failing test waits so long.
const waitLimit = 4 * time.Minute

// The addresses of the links that the tests add. Like the guest's other RoCE traffic, theirs never leaves it.
const (
	first  = "203.0.113.1"
	second = "203.0.113.2"
)

// The main thread lists the guest's devices, and other threads those that the tests add. Their memory then lies far
// apart, which old versions of librdmacm do not survive unaided.
func init() {
	runtime.LockOSThread()
	nfsrdma.Devices()
}

func TestMain(m *testing.M) {
	if _, err := os.Stat("/share/.jobs/ready"); err != nil || !ibv.Built {
		fmt.Fprintln(os.Stderr, "these tests run only in the lab's guest, and need the build tag ibverbs")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func command(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	shell := exec.CommandContext(ctx, "sh", "-ec", script)
	shell.WaitDelay = time.Second
	out, err := shell.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", script, err, out)
	}
	return strings.TrimSpace(string(out)), err
}

func run(t *testing.T, format string, args ...any) string {
	t.Helper()
	out, err := command(fmt.Sprintf(format, args...))
	require.NoError(t, err)
	return out
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); !done(); time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// addDevice adds an rxe device on a dummy link, which is named after it and has the given addresses.
func addDevice(t *testing.T, name string, addresses ...string) {
	run(t, "ip link add %s-link up mtu 9000 type dummy", name)
	t.Cleanup(func() { run(t, "ip link del %s-link", name) })
	for _, address := range addresses {
		run(t, "ip addr add %s/32 dev %s-link", address, name)
	}
	attach(t, name)
	t.Cleanup(func() { require.NoError(t, <-detach(name), "the process should have let go of the device") })
}

func attach(t *testing.T, name string) { run(t, "rdma link add %s type rxe netdev %[1]s-link", name) }

// detach deletes a device. The kernel does not finish until every process has closed it, and librdmacm closes one that
// is not in use only when it next lists the devices.
func detach(name string) <-chan error {
	done, deleted := make(chan error, 1), deleteDevice(name)
	go func() {
		for {
			select {
			case err := <-deleted:
				done <- err
				return
			case <-time.After(100 * time.Millisecond):
				nfsrdma.Devices()
			}
		}
	}()
	return done
}

func deleteDevice(name string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := command("rdma link delete " + name)
		done <- err
	}()
	return done
}

// mount returns a client whose root is a new directory on the guest's own server, and the directory's local path.
func mount(t *testing.T, address, options string) (*nfs.Client, string) {
	t.Helper()
	dir := run(t, "mktemp -d -p %s", lab.Mem)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	parsed, err := nfsrdma.ParseOptions(options)
	require.NoError(t, err)
	client, err := nfsrdma.Mount(t.Context(), address+":"+dir, parsed)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client, dir
}

func statsOf(client *nfs.Client) xprt.Stats {
	stats, _ := nfsrdma.StatsOf(client.Transport())
	return stats
}

// A connection is the client's end of one, as the kernel lists it.
type connection struct{ device, address, port string }

var clientEnd = regexp.MustCompile(`link (\w+)/.* state CONNECT .*src-addr \[?([^ \]]+)\]?:(\d+) dst-addr \S+:` + lab.RDMAPort)

func connections(t *testing.T) (all []connection) {
	for _, m := range clientEnd.FindAllStringSubmatch(run(t, "rdma resource show cm_id"), -1) {
		all = append(all, connection{device: m[1], address: m[2], port: m[3]})
	}
	return all
}

func onlyConnection(t *testing.T) connection {
	t.Helper()
	all := connections(t)
	require.Len(t, all, 1)
	return all[0]
}
