package nfs

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/reg/frmr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// A sessionRig is a client of version 4 on the embedded server, with a transport between them that can misbehave.
type sessionRig struct {
	*xprt.Transport
	t      *testing.T
	server *server.Server
	client *Client
	// once handles the next call.
	once atomic.Pointer[fault]
}

func (r *sessionRig) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	if f := r.once.Swap(nil); f != nil {
		return (*f)(request{call, ctx, r.Transport})
	}
	return r.Transport.RoundTrip(ctx, call)
}

func (r *sessionRig) onNextCall(f fault) { r.once.Store(&f) }

func (r *sessionRig) connect(version Version) (err error) {
	r.client, err = NewClient(r.t.Context(), r, Handle{}, Config{
		Version: version, Dir: server.Export, Credential: rpc.AuthSys{UID: 1000, GID: 1000}.Credential(),
	})
	return err
}

// withServer runs test on a fake clock, and checks that the client leaves no state on the server.
func withServer(t *testing.T, config server.Config, test func(*testing.T, *sessionRig)) {
	synctest.Test(t, func(t *testing.T) {
		r, device := &sessionRig{t: t, server: server.New(config)}, hca.New(hca.Config{Fabric: hca.NewFabric()})
		defer r.server.Close()
		address, err := r.server.ListenRDMA(device, "127.0.0.1:0")
		require.NoError(t, err)
		r.Transport, err = xprt.Dial(t.Context(), address, xprt.Config{
			Device: device, Registration: frmr.Open, Program: nfs4.Program, Version: nfs4.Version,
		})
		require.NoError(t, err)
		defer func() {
			if r.client != nil {
				assert.NoError(t, r.client.Close())
			}
			_ = r.Close()
			s := r.server.Stats()
			assert.Equal(t, [4]int{}, [4]int{s.Clients, s.Sessions, s.Opens, int(s.ReusedSlots)})
		}()
		test(t, r)
	})
}

func withSession(t *testing.T, config server.Config, test func(*testing.T, *sessionRig)) {
	withServer(t, config, func(t *testing.T, r *sessionRig) {
		require.NoError(t, r.connect(Version4))
		test(t, r)
	})
}

// compounds counts the round trips that work causes, with those that follow in the background.
func (r *sessionRig) compounds(work func()) uint64 {
	synctest.Wait()
	before := r.server.Stats().Compounds
	work()
	synctest.Wait()
	return r.server.Stats().Compounds - before
}

func TestVersion4TakesTheHighestMinorVersionThatWorks(t *testing.T) {
	for served, want := range map[server.Versions]Version{0: Version42, server.Version41: Version41} {
		withSession(t, server.Config{Versions: served}, func(t *testing.T, r *sessionRig) {
			assert.Equal(t, want, r.client.Version())
		})
	}
	withServer(t, server.Config{Versions: server.Version41}, func(t *testing.T, r *sessionRig) {
		assert.ErrorIs(t, r.connect(Version42), syscall.EPROTONOSUPPORT)
		assert.ErrorContains(t, r.connect("4.0"), `version "4.0" is not`)
	})
}

func TestSmallWorkTakesOneRoundTripAtAnyOrdinaryDepth(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		ctx, c := t.Context(), r.client
		for _, depth := range []int{0, 1, 40} {
			dir := strings.Repeat("d/", depth)
			require.NoError(t, c.MkdirAll(ctx, "./"+dir, 0o755))
			for _, size := range []int{100000, 0, 5} {
				name, data := dir+"f", random(size)
				assert.EqualValues(t, 1, r.compounds(func() { require.NoError(t, c.WriteFile(ctx, name, data, 0o644)) }))
				assert.EqualValues(t, 1, r.compounds(func() {
					info, err := c.Stat(ctx, name)
					require.NoError(t, err)
					assert.EqualValues(t, size, info.Size())
				}))
				r.server.Reboot()
				_, err := c.Stat(ctx, name)
				require.NoError(t, err)
				assert.EqualValues(t, 1, r.compounds(func() {
					got, err := c.ReadFile(ctx, name)
					require.NoError(t, err)
					assert.Equal(t, data, got, "and it was stable")
				}))
			}
		}
	})
}

func TestWhatOneCallCannotDoIsDoneStepByStep(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		ctx, c := t.Context(), r.client
		deep := strings.Repeat("d/", 70)
		require.NoError(t, c.MkdirAll(ctx, deep, 0o755))
		require.NoError(t, c.Symlink(ctx, "d/d", "dirlink"))
		require.NoError(t, c.Symlink(ctx, "target", "d/link"))
		for name, size := range map[string]int{deep + "f": 3, "dirlink/f": 4, "d/link": 5, "d/../g": 6, "d/large": 3 << 20} {
			require.NoError(t, c.WriteFile(ctx, name, random(size), 0o644))
			got, err := c.ReadFile(ctx, name)
			require.NoError(t, err)
			assert.True(t, slices.Equal(random(size), got), name)
		}
		require.NoError(t, c.Chmod(ctx, "d/target", 0o100))
		_, err := c.ReadFile(ctx, "d/target")
		assert.ErrorIs(t, err, syscall.EACCES, "though a server lets the owner READ")
		assert.ErrorIs(t, c.WriteFile(ctx, "d/target", nil, 0o644), syscall.EACCES)
		assert.ErrorIs(t, c.WriteFile(ctx, "d/d", nil, 0o644), syscall.EISDIR)
		_, err = c.Stat(ctx, "g/below")
		assert.ErrorIs(t, err, syscall.ENOTDIR)
	})
}

func TestOneCallNeitherMissesNorOvertakesQueuedData(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		ctx, c := t.Context(), r.client
		f, err := c.Create(ctx, "f")
		require.NoError(t, err)
		write(t, f, []byte("queued"))
		got, err := c.ReadFile(ctx, "f")
		require.NoError(t, err)
		assert.Equal(t, "queued", string(got))

		write(t, f, []byte(" and more"))
		require.NoError(t, c.WriteFile(ctx, "f", []byte("last"), 0o644))
		require.NoError(t, f.Close())
		got, err = c.ReadFile(ctx, "f")
		require.NoError(t, err)
		assert.Equal(t, "last", string(got))
	})
}

func TestRemoveAndRmdirKeepToTheirTypes(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		ctx, h := t.Context(), r.client.Handles()
		file, dir := Name{h.Root(), "file"}, Name{h.Root(), "dir"}
		_, err := h.Create(ctx, file, 0o644)
		require.NoError(t, err)
		_, err = h.Mkdir(ctx, dir, 0o755)
		require.NoError(t, err)
		assert.Zero(t, r.server.Stats().Opens, "Create leaves nothing open")
		assert.ErrorIs(t, h.Rmdir(ctx, file), syscall.ENOTDIR)
		assert.ErrorIs(t, h.Remove(ctx, dir), syscall.EISDIR)
		assert.NoError(t, h.Remove(ctx, file))
		assert.NoError(t, h.Rmdir(ctx, dir))
	})
}

func TestOpenFileOutlivesItsNameAndALongSilence(t *testing.T) {
	withSession(t, server.Config{Lease: 10 * time.Second}, func(t *testing.T, r *sessionRig) {
		f, err := r.client.Create(t.Context(), "f")
		require.NoError(t, err)
		require.NoError(t, r.client.Remove(t.Context(), "f"))
		time.Sleep(time.Hour)
		write(t, f, []byte("data"))
		require.NoError(t, f.Sync())
		assert.EqualValues(t, 1, r.server.Stats().Operations["EXCHANGE_ID"])
		assert.EqualValues(t, 1, r.compounds(func() { require.NoError(t, f.Close()) }))
		assert.Zero(t, r.server.Stats().Opens)
	})
}

func TestOpenLastsUntilTheDataOfAClosedFileIsStable(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		f, err := r.client.Create(t.Context(), "f")
		require.NoError(t, err)
		write(t, f, []byte("data"))
		gate := make(chan struct{})
		r.onNextCall(func(q request) (rpc.Result, error) { <-gate; return q.forward() })
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, f.WithContext(ended).Close(), context.Canceled)
		synctest.Wait()
		assert.Equal(t, 1, r.server.Stats().Opens)
		close(gate)
		synctest.Wait()
		assert.Zero(t, r.server.Stats().Opens)
	})
}

// With one slot, each later call shows whether the given-up one has been settled.
func TestGivenUpCallIsSettledAndItsOpenClosed(t *testing.T) {
	for _, ran := range []bool{false, true} {
		withSession(t, server.Config{Slots: 1}, func(t *testing.T, r *sessionRig) {
			r.onNextCall(func(q request) (rpc.Result, error) {
				if ran {
					_, _ = q.forward()
				}
				return rpc.Result{}, rpc.ErrMayHaveRun
			})
			_, _, err := r.client.Handles().CreateFile(t.Context(), Name{r.client.root, "f"}, os.O_RDWR, 0o644)
			require.ErrorIs(t, err, rpc.ErrMayHaveRun)
			_, err = r.client.Stat(t.Context(), "f")
			assert.Equal(t, ran, err == nil, "settling never runs the call: %v", err)
			synctest.Wait()
			s := r.server.Stats()
			assert.Zero(t, s.Opens)
			assert.Equal(t, ran, s.Operations["CLOSE"] == 1)
			assert.EqualValues(t, 1, s.Operations["CREATE_SESSION"])
		})
	}
}

func TestResentCallRunsOnce(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		twice := func(q request) (rpc.Result, error) { _, _ = q.forward(); return q.forward() }
		r.onNextCall(twice)
		require.NoError(t, r.client.Mkdir(t.Context(), "d", 0o755))
		r.onNextCall(twice)
		info, err := r.client.Stat(t.Context(), "d")
		require.NoError(t, err, "a reply that was not kept is asked for again")
		assert.True(t, info.IsDir())
		s := r.server.Stats()
		assert.Equal(t, [2]uint64{1, 2}, [2]uint64{s.Operations["CREATE"], s.Replays})
	})
}

func TestCloseGivesUpOnASilentServer(t *testing.T) {
	withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
		_, err := r.client.Create(t.Context(), "f")
		require.NoError(t, err)
		r.onNextCall(func(q request) (rpc.Result, error) { <-q.ctx.Done(); return rpc.Result{}, rpc.ErrMayHaveRun })
		began := time.Now()
		require.NoError(t, r.client.Close())
		assert.Equal(t, 5*time.Second, time.Since(began))
		assert.Equal(t, 1, r.server.ExpireLeases())
	})
}

func TestOwnersAreNumbersOrLocalNames(t *testing.T) {
	var owners ownerNames
	for text, want := range map[string]uint32{
		"1000": 1000, "4294967295": 4294967295, "root@example.org": 0, "root": 0,
		"": nobody, "4294967296": nobody, "-1": nobody, "no such user@example.org": nobody, "root\x00x@y": nobody,
	} {
		assert.Equal(t, want, owners.id([]byte(text), false), "%q", text)
	}
	assert.EqualValues(t, nobody, owners.id([]byte("no such group@example.org"), true))
}

var fuzzedCalls = []func(ctx context.Context, c *Client) error{
	func(ctx context.Context, c *Client) error { _, err := c.Stat(ctx, "d/f"); return err },
	func(ctx context.Context, c *Client) error { _, err := c.ReadFile(ctx, "d/f"); return err },
	func(ctx context.Context, c *Client) error { return c.WriteFile(ctx, "d/f", []byte("new"), 0o644) },
	func(ctx context.Context, c *Client) error {
		_, err := c.Handles().ReadDir(ctx, c.root, Cursor{})
		return err
	},
	func(ctx context.Context, c *Client) error { _, err := c.Handles().FSInfo(ctx, c.root); return err },
	func(ctx context.Context, c *Client) error { return c.Mkdir(ctx, "e", 0o755) },
	func(ctx context.Context, c *Client) error {
		_, err := c.Handles().Observe(func(Update) {}).Create(ctx, Name{c.root, "g"}, 0o644)
		return err
	},
}

// FuzzVersion4Replies overwrites part of a real reply, and perhaps cuts it short.
func FuzzVersion4Replies(f *testing.F) {
	for call := range uint8(len(fuzzedCalls)) {
		for at := uint16(24); at < 200; at += 12 {
			f.Add(call, at, uint16(0), []byte{0xff, 0xff, 0xff, 0xff})
			f.Add(call, at, at, []byte{0, 0, 0, 1})
		}
	}
	f.Fuzz(func(t *testing.T, call uint8, at, cut uint16, patch []byte) {
		withSession(t, server.Config{}, func(t *testing.T, r *sessionRig) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			require.NoError(t, r.client.Mkdir(ctx, "d", 0o755))
			require.NoError(t, r.client.WriteFile(ctx, "d/f", []byte("data"), 0o644))
			r.onNextCall(func(q request) (rpc.Result, error) {
				used, err := q.forward()
				copy(q.Reply[int(at)%used.ReplyLen:used.ReplyLen], patch)
				used.ReplyLen -= int(cut) % used.ReplyLen
				return used, err
			})
			if err := fuzzedCalls[int(call)%len(fuzzedCalls)](ctx, r.client); err != nil {
				assert.NotErrorIs(t, err, context.DeadlineExceeded)
			}
			_, err := r.client.Stat(ctx, "missing")
			assert.ErrorIs(t, err, fs.ErrNotExist, "the client still works")
			require.NoError(t, r.client.Close())
			r.server.ExpireLeases() // It may hold an open that the reply hid.
		})
	})
}
