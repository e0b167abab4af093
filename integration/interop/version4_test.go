//go:build interop

package interop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// stateOnServer returns how many clients of this process the Linux server knows, and how many opens they hold.
func stateOnServer(t *testing.T, linux *lab.Lab) (clients, opens int) {
	t.Helper()
	out := linux.Run(fmt.Sprintf(`clients=0 opens=0
		for c in /proc/fs/nfsd/clients/*; do
			grep -qs '^name: "nfsrdma .* %d ' $c/info || continue
			clients=$((clients + 1)) opens=$((opens + $(grep -c "type: open" $c/states)))
		done
		echo $clients $opens`, os.Getpid()))
	_, err := fmt.Sscan(out, &clients, &opens)
	require.NoError(t, err, out)
	return clients, opens
}

func TestWriterReclaimsItsOpenFiles(t *testing.T) {
	const part = fixture.MiB + 1
	for _, c := range []struct {
		name  string
		mode  reg.Mode
		fault func(*lab.Lab)
	}{
		{"restart", reg.FRMR, func(linux *lab.Lab) { linux.Run(lab.StopServer + "; " + lab.StartServer) }},
		{"power cut", reg.Register, (*lab.Lab).Crash},
	} {
		t.Run(c.name, func(t *testing.T) {
			linux := lab.Open(t)
			dir := linux.TempDir(lab.Disk)
			linux.Run("sync")
			linux.AwaitGraceEnd()
			options := setup{nfs.Version42, c.mode}.options()
			options.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
			client := fixture.Mount(t, linux.Source(dir), options)
			files, data, want := make([]*nfs.File, 3), fixture.Data(0, 3*part), map[string]string{}
			write := func(f *nfs.File, n int) {
				_, err := f.Write(data[n*part:][:part])
				require.NoError(t, err)
			}
			for i := range files {
				f, err := client.Create(fixture.Context(t), strconv.Itoa(i))
				require.NoError(t, err)
				write(f, 0)
				require.NoError(t, f.Sync()) // The client has no copy of this part any more.
				write(f, 1)
				files[i], want[strconv.Itoa(i)] = f, fixture.Sum(data)
			}

			c.fault(linux)
			for _, f := range files {
				write(f, 2)
				require.NoError(t, f.Sync())
			}
			assert.Equal(t, want, linux.Sums(dir))
			_, opens := stateOnServer(t, linux)
			assert.Equal(t, len(files), opens)
			for _, f := range files {
				require.NoError(t, f.Close())
			}
			for _, op := range client.Stats().Operations {
				switch op.Name {
				case "RECLAIM_COMPLETE":
					assert.EqualValues(t, 2, op.Calls, "the server kept the client's state")
				case "OPEN":
					assert.Zero(t, op.Errors, "a reclaim was refused")
				}
			}
		})
	}
}

func TestChangesWhoseRepliesAreLostRunOnce(t *testing.T) {
	for proto, port := range map[string]string{"rdma": lab.RDMAPort, "tcp": lab.TCPPort} {
		t.Run(proto, func(t *testing.T) {
			linux, ctx := lab.Open(t), fixture.Context(t)
			t.Cleanup(linux.RebootIfDamaged)
			dir := linux.TempDir(lab.Mem)
			observer := fixture.Mount(t, linux.Source(dir), nfsrdma.Options{Proto: nfsrdma.TCP})

			// The first reply after the awaited name has appeared or gone is held back until the link has been cut.
			var hasRun atomic.Pointer[func() bool]
			held, cut := make(chan struct{}), make(chan struct{})
			link, throughLink := startRelay(t, linux, port, relay.Config{
				BeforeReply: func() {
					if check := hasRun.Load(); check != nil && (*check)() && hasRun.CompareAndSwap(check, nil) {
						held <- struct{}{}
						<-cut
					}
				},
			})
			client := fixture.Mount(t, linux.Source(dir), fixture.Options(t, fmt.Sprintf("vers=4.2,%s,%s", proto, throughLink)))
			loseReply := func(name string, exists bool, change func() error) {
				hasRun.Store(new(func() bool {
					_, err := observer.Lstat(ctx, name)
					return (err == nil) == exists
				}))
				done := make(chan error, 1)
				go func() { done <- change() }()
				select {
				case <-held:
				case err := <-done:
					require.FailNow(t, "no reply was lost", "%s: %v", name, err)
				}
				err := link.Set(relay.Cut)
				cut <- struct{}{}
				require.NoError(t, errors.Join(err, link.Set(relay.Working), <-done), name)
			}

			loseReply("made", true, func() error {
				f, err := client.OpenFile(ctx, "made", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
				if err != nil {
					return err
				}
				return f.Close()
			})
			loseReply("renamed", true, func() error { return client.Rename(ctx, "made", "renamed") })
			loseReply("renamed", false, func() error { return client.Remove(ctx, "renamed") })
			loseReply("dir", true, func() error { return client.Mkdir(ctx, "dir", 0o755) })
			assert.EqualValues(t, 4, client.Transport().(rpc.PathReporter).Paths()[0].Losses)
			require.NoError(t, client.Close())
			clients, _ := stateOnServer(t, linux)
			assert.Zero(t, clients)
		})
	}
}

func TestLinuxHoldsNoStateAfterCancellationsAndClose(t *testing.T) {
	linux, ctx := lab.Open(t), fixture.Context(t)
	client := fixture.Mount(t, linux.Source(linux.TempDir(lab.Mem)), nfsrdma.Options{Version: nfs.Version42})
	kept, err := client.Create(ctx, "kept")
	require.NoError(t, err)
	defer kept.Close()

	var cancelled atomic.Int32
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for i := range 25 {
				brief, cancel := context.WithTimeout(ctx, time.Duration(i*i)*50*time.Microsecond)
				f, err := client.Create(brief, fmt.Sprint(worker, "-", i%5))
				if err == nil {
					_ = f.Close() // Its context may have ended.
				} else if assert.ErrorIs(t, err, context.DeadlineExceeded) && errors.Is(err, rpc.ErrMayHaveRun) {
					cancelled.Add(1)
				}
				cancel()
			}
		})
	}
	workers.Wait()
	require.Positive(t, cancelled.Load(), "no call was cancelled in flight")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		clients, opens := stateOnServer(t, linux)
		assert.Equal(c, []int{1, 1}, []int{clients, opens})
	}, 30*time.Second, time.Millisecond)

	require.NoError(t, client.Close())
	clients, _ := stateOnServer(t, linux)
	assert.Zero(t, clients)
}

//nolint:misspell // The program that changes the exports has that name.
func TestVersion4MistakesAgainstLinuxNameTheCause(t *testing.T) {
	linux := lab.Open(t)
	top := linux.TempDir("/tmp")
	t.Cleanup(func() { linux.Run("exportfs -r; exportfs -f; umount -l " + top + "/*") })
	linux.Run(`set -e; cd ` + top + `; fsid=100
		add() { mkdir $1; mount -t tmpfs tmp $1; exportfs -o insecure,no_subtree_check,fsid=$((fsid += 1)),$2 "*:$PWD/$1"; }
		add kerberos sec=krb5; add both sec=sys:none; add both/anonymous sec=none
		 add moved refer=/export/mem@` + lab.RoCE)

	for _, c := range []struct{ path, options, want string }{
		{top + "/kerberos", "vers=4", "security flavor; .*no Kerberos"},
		{lab.Mem, "vers=4,sec=none", "security flavor; mount with sec=sys"},
		{top + "/moved", "vers=4", "referral"},
		{lab.Secure, "vers=4,proto=tcp,noresvport", "insecure"},
	} {
		assert.Regexp(t, c.want, fixture.Refusal(t, "ls", linux.Source(c.path), "-o", c.options))
		_, err := nfsrdma.Mount(t.Context(), linux.Source(c.path), fixture.Options(t, c.options))
		require.Error(t, err, c.path)
		assert.Regexp(t, c.want, err.Error())
	}
	_, err := nfsrdma.Mount(t.Context(), linux.Source("/etc"), nfsrdma.Options{Version: nfs.Version4})
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "is exported to this host")

	assert.Empty(t, fixture.Names(t, fixture.Mount(t, linux.Source(top+"/both/anonymous"), nfsrdma.Options{Version: nfs.Version4}), "."))
}
