package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

const (
	lab = "integration/lab/linux-nfs-lab"
	// guestServer is the guest's own server, over rxe0. The address means nothing on the host.
	guestServer = "192.0.2.1"
	guestSource = guestServer + ":/export/mem"
	// guestSlowdown lengthens runs in the guest, whose processor is emulated.
	guestSlowdown = 2
)

// packForGuest fills the directory $1 with the command, built with hardware support, and with the host's GNU tools and
// their libraries, since the guest has only busybox. It adds the tree $2 and its archive.
const packForGuest = `set -e
mkdir -p "$1/gnu"
go build -tags ibverbs -o "$1" ./cmd/nfsrdma-mount
for tool in cat cp find ls rm tar; do
	cp -L "$(command -v $tool)" $(ldd "$(command -v $tool)" | awk '$2 == "=>" && $1 !~ /^libc\./ { print $3 }') "$1/gnu"
done
cp "$2.tar" "$1"`

// installInGuest boots the lab unless it is up, and copies what the works need to the guest's memory.
func (t *testbed) installInGuest(ctx context.Context) error {
	if t.guestDir != "" {
		return nil
	}
	if _, err := output(ctx, lab, "status"); err != nil {
		t.atClose(func() { _, _ = output(context.WithoutCancel(ctx), lab, "down") })
		if _, err := output(ctx, lab, "up"); err != nil {
			return err
		}
	}
	share, err := output(ctx, lab, "share")
	if err = errors.Join(err, t.stageTree(ctx, smallTree)); err != nil {
		return err
	}
	name := filepath.Base(t.dir)
	packed := filepath.Join(string(bytes.TrimSpace(share)), name)
	defer os.RemoveAll(packed)
	if _, err := output(ctx, "sh", "-c", packForGuest, "sh", packed, filepath.Join(t.tmpfs, smallTree)); err != nil {
		return err
	}
	t.guestDir = "/tmp/" + name
	t.atClose(func() { _, _ = output(context.WithoutCancel(ctx), lab, "run", "rm -rf "+t.guestDir) })
	_, err = output(ctx, lab, "run", fmt.Sprintf("cp -r /share/%s /tmp && cd %s && tar -xf *.tar", name, t.guestDir))
	return err
}

// inGuest runs the command's benchmark on rxe0. Further options may follow mode, after a comma.
func (t *testbed) inGuest(w workload.Work, mode string) contender {
	return contender{name: "nfsrdma memreg=" + mode, run: func(ctx context.Context) (workload.Result, error) {
		if err := t.installInGuest(ctx); err != nil {
			return workload.Result{}, err
		}
		args := append(benchArguments(w, guestFileSize, guestSource, "device=rxe0,memreg="+mode), "--time", (guestSlowdown * *duration).String())
		return decode(output(ctx, lab, "run", t.guestDir+"/nfsrdma-mount "+strings.Join(args, " ")))
	}}
}

// kernelClient runs fio on a mount by the guest's kernel. It reports no processor time, because the kernel spends that
// outside fio's process.
func (*testbed) kernelClient(w workload.Work, version string) contender {
	return contender{name: kernel, run: func(ctx context.Context) (workload.Result, error) {
		engine, milliseconds := "libaio", (guestSlowdown * *duration).Milliseconds()
		if w.Depth == 1 {
			engine = "psync"
		}
		out, err := output(ctx, lab, "run", fmt.Sprintf(`d=$(mktemp -d) f=$(mktemp -p /export/mem)
			head -c %[1]d /dev/zero >"$f"
			mount.nfs %[2]s "$d" -o vers=%[9]s,proto=rdma,port=20049,nolock &&
				fio --name=bench --filename="$d/${f##*/}" --size=%[1]d --direct=1 --rw=%[3]s --bs=%[4]d --iodepth=%[5]d \
					--ioengine=%[6]s --time_based --runtime=%[7]dms --ramp_time=%[8]dms --output-format=json
			umount "$d"; rmdir "$d"; rm "$f"`,
			guestFileSize, guestSource, w.Kind, w.Block, w.Depth, engine, milliseconds, milliseconds/5, version))
		if err != nil {
			return workload.Result{}, err
		}
		return decodeFio(out, w)
	}}
}

func decodeFio(out []byte, w workload.Work) (workload.Result, error) {
	type direction struct {
		Calls        int64 `json:"total_ios"`
		Milliseconds int64 `json:"runtime"`
	}
	var report struct {
		Jobs []struct{ Read, Write direction }
	}
	// fio may print notes ahead of its JSON report.
	if err := json.Unmarshal(out[max(bytes.IndexByte(out, '{'), 0):], &report); err != nil || len(report.Jobs) != 1 {
		return workload.Result{}, fmt.Errorf("fio printed %q", out)
	}
	d := report.Jobs[0].Read
	if w.Kind == workload.Write {
		d = report.Jobs[0].Write
	}
	return workload.Result{Calls: d.Calls, Bytes: d.Calls * int64(w.Block), Seconds: float64(d.Milliseconds) / 1000}, nil
}
