package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

// guestPrelude begins the script of a series in the guest. Its function measure runs a command, and prints the clock
// and the server's count of calls from before and after. That count includes NFSACL.
const guestPrelude = `set -e
tree=` + smallTree + ` gnu=$local/gnu top=$(mktemp -d -p /export/mem) mnt=$(mktemp -d)
at=$mnt/` + deep + ` source=` + guestServer + `:$top
export LD_LIBRARY_PATH=$gnu
trap 'umount "$mnt" 2>/dev/null || :; rmdir "$mnt"; rm -rf "$top" "$local/back"' EXIT
mkdir -p "$top/` + deep + `"
calls() { awk '$1 == "rpc" { print $2 }' /proc/net/rpc/nfsd; }
measure() {
	before=$(calls); read -r began _ </proc/uptime
	eval "$1"
	read -r ended _ </proc/uptime; echo "$began $ended $before $(calls)"
}
`

// The commands that mount $source on $mnt in the guest.
const (
	kernelMount = `mount.nfs "$source" "$mnt" -o vers=3,proto=rdma,port=20049,nolock`
	ourMount    = `"$local/nfsrdma-mount" "$source" "$mnt" -o device=rxe0`
)

// guestCopySteps are the command's counterpart of copySteps, and need no mount.
var guestCopySteps = []shellStep{
	{name: copyTo, command: `"$local/nfsrdma-mount" cp -a "$local/$tree" "$source/` + deep + `" -o device=rxe0`},
	{name: copyFrom, command: `"$local/nfsrdma-mount" cp -a "$source/` + deep + `/$tree" "$local/back" -o device=rxe0`},
}

// onGuestMount is a series of steps on the small tree, which reports the time and the calls of each.
func (t *testbed) onGuestMount(name, mount string, steps []shellStep) *series {
	return &series{name: name, run: func(ctx context.Context) (figures, error) {
		if err := t.installInGuest(ctx); err != nil {
			return nil, err
		}
		script := "local=" + t.guestDir + "\n" + guestPrelude
		for i, step := range steps {
			if step.cold && i > 0 {
				script += `umount "$mnt"` + "\n"
			}
			if step.cold {
				script += mount + "\n"
			}
			script += "measure '" + step.command + "'\n"
		}
		out, err := output(ctx, lab, "run", script)
		if err != nil {
			return nil, err
		}
		measured, lines := figures{}, strings.NewReader(string(out))
		for _, step := range steps {
			var began, ended float64
			var before, after int64
			if _, err := fmt.Fscanln(lines, &began, &ended, &before, &after); err != nil {
				return nil, fmt.Errorf("the guest printed %q", out)
			}
			measured[step.name] = workload.Result{Seconds: ended - began, Calls: after - before}
		}
		return measured, nil
	}}
}
