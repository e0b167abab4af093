//go:build fuse && linux

package fusefs

import (
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const alice, bob = 4001, 4002

func sharedByAll() Config {
	config := cached()
	config.AllowOther, config.PerCaller = true, true
	return config
}

func TestModeOfASpecialFileKeepsOthersOut(t *testing.T) {
	config := sharedByAll()
	config.Dev = true
	s := newSite(t, config)
	require.NoError(t, unix.Mkfifo(s.path("fifo"), 0o600))
	require.NoError(t, unix.Mknod(s.path("null"), unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))))
	s.open("fifo", os.O_RDWR) // Neither end waits for the other now.
	for _, name := range []string{"fifo", "null"} {
		for mode, want := range map[os.FileMode]string{0o600: "", 0o604: "r", 0o602: "w", 0o606: "rw"} {
			require.NoError(t, os.Chmod(s.path(name), mode))
			assert.Equal(t, want, s.as(bob, nil, "exec 2>/dev/null; true <"+name+" && printf r; true >"+name+" && printf w"),
				"%s with mode %o", name, mode)
		}
	}
}

func TestSquashedRootGainsNothingFromCachedNames(t *testing.T) {
	config := sharedByAll()
	config.Credential.UID = 65534 // That is what the server takes root for.
	s := newSite(t, config)
	require.Empty(t, s.as(alice, nil, "mkdir -m 700 private && mkdir private/d && echo text >private/d/f && echo >private/f"))
	for _, name := range []string{"private/f", "private/d", "private/d/f", "private/missing"} {
		s.as(alice, nil, "stat "+name)
		assert.ErrorIs(t, unix.Lstat(s.path(name), new(unix.Stat_t)), syscall.EACCES, name)
		_, err := os.Open(s.path(name))
		assert.ErrorIs(t, err, syscall.EACCES, name)
	}
	assert.Equal(t, "text\n", s.as(alice, nil, "cat private/d/f"))
}

func TestWhatOnlyTheServerAllowsWorks(t *testing.T) {
	config := cached()
	config.AllowOther = true // Without PerCaller the server takes everyone for root, as all_squash would for its user.
	s := newSite(t, config)
	require.NoError(t, os.Mkdir(s.path("private"), 0o700))
	require.NoError(t, os.WriteFile(s.path("private/f"), []byte("text\n"), 0o600))
	assert.Equal(t, "text\nmore\n444\n", s.as(alice, nil,
		"echo more >>private/f && cat private/f && echo >private/new && chmod 444 private/new && stat -c %a private/new"))
	assert.Equal(t, "f\nnew\n", s.as(bob, nil, "ls private"))
	assert.Zero(t, s.stat("private/f").Uid, "root is shown the true owner")
}

func TestRefusalNeverComesFromTheCache(t *testing.T) {
	a, b := twoMounts(t, sharedByAll())
	require.NoError(t, os.WriteFile(a.path("f"), []byte("text"), 0o600))
	require.Contains(t, b.as(bob, nil, "cat f"), "Permission denied")
	require.NoError(t, os.Chmod(a.path("f"), 0o644))
	assert.Equal(t, "text", b.as(bob, nil, "cat f"))
}

func TestSquashedRootGainsNothingFromTheOwnersWork(t *testing.T) {
	config := sharedByAll()
	config.Credential.UID = 65534
	s := newSite(t, config)
	require.Empty(t, s.as(alice, nil, "mkdir -m 700 private && mkdir private/d && echo >private/d/f && echo >f && stat f >/dev/null && mv f private"))
	done := make(chan string)
	go func() {
		done <- s.as(alice, nil, "i=0; while [ $((i+=1)) -le 3000 ]; do [ -e private/d/f ] || echo refused; done")
	}()
	assert.Eventually(t, func() bool { return unix.Lstat(s.path("private/f"), new(unix.Stat_t)) != nil }, time.Minute, time.Millisecond)
	for {
		select {
		case said := <-done:
			assert.Empty(t, said)
			return
		default:
			require.ErrorIs(t, unix.Lstat(s.path("private/d/f"), new(unix.Stat_t)), syscall.EACCES)
		}
	}
}

func TestUsersWhomOnlyTheServerAdmitsDoNotDisturbEachOther(t *testing.T) {
	config := cached()
	config.AllowOther = true
	s := newSite(t, config)
	require.NoError(t, os.WriteFile(s.path("f"), nil, 0o600))
	var users sync.WaitGroup
	for _, uid := range []uint32{alice, bob} {
		require.Empty(t, s.as(uid, nil, "cat f"))
	}
	for _, uid := range []uint32{alice, bob} {
		users.Go(func() { assert.Empty(t, s.as(uid, nil, "i=0; while [ $((i+=1)) -le 1000 ]; do true <f; done")) })
	}
	users.Wait()
}
