//go:build guest

package differential

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"testing"
)

var (
	command   = flag.String("command", "", "the nfsrdma-mount to judge")
	version   = flag.String("vers", "3", "the NFS version of every mount")
	seeds     = flag.Uint64("seeds", 1, "how many seeds TestSeeds runs")
	firstSeed = flag.Uint64("first-seed", 1, "the first of them")
	isWorker  = flag.Bool("worker", false, "take steps from standard input, and run no tests")
)

func version4() bool { return *version != "3" }

// byVersion returns what applies to the version in use.
func byVersion[T any](for3, for4 T) T {
	if version4() {
		return for4
	}
	return for3
}

// onlyOn skips a scenario, unless the major version is the one given.
func onlyOn(t *testing.T, major int, reason string) {
	if major != byVersion(3, 4) {
		t.Skip(reason)
	}
}

// allowDelegations says whether the server gives new delegations. Only our mount gets any. The kernel's mounts are one
// client to the server, so none of theirs would be recalled for the mount that plays the second client.
func allowDelegations(allow bool) error {
	return os.WriteFile("/proc/sys/fs/leases-enable", []byte(map[bool]string{false: "0", true: "1"}[allow]), 0)
}

// A worker makes its calls on the main thread, so that a signal can be sent to the thread that waits.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	flag.Parse()
	if *isWorker {
		serveSteps()
		return
	}
	if _, err := os.Stat("/sys/class/net/roce0"); err != nil || *command == "" {
		log.Fatal("these tests run only in the lab's guest: use integration/lab/linux-nfs-lab test -run Differential")
	}
	if err := errors.Join(addAccount(alice), allowDelegations(false)); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	stopIdleWorkers()
	if err := errors.Join(unmountAll(), allowDelegations(true)); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

// addAccount enters u into /etc/passwd, since fusermount3 mounts only for a user who has a name.
func addAccount(u user) error {
	accounts, err := os.ReadFile("/etc/passwd")
	line := fmt.Appendf(nil, "%s:x:%d:%[2]d::/:/bin/sh\n", u.name, u.id)
	if err != nil || bytes.Contains(accounts, line) {
		return err
	}
	return os.WriteFile("/etc/passwd", append(accounts, line...), 0o644)
}
