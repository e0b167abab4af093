//go:build guest

package differential

import (
	"bytes"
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
	if err := addAccount(alice); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	stopIdleWorkers()
	if err := unmountAll(); err != nil {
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
