package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

const memoryTitle = "peak memory of cp"

// reportMemory copies a small file and a large one to the server and back.
func (t *testbed) reportMemory(ctx context.Context) error {
	fmt.Printf("\n%s\n", memoryTitle)
	for _, size := range []int64{400 * mib, 4 * gib} {
		var up, down []float64
		for range *rounds {
			peaks, err := t.copyThereAndBack(ctx, size)
			if err != nil {
				return err
			}
			up, down = append(up, peaks[0]), append(down, peaks[1])
		}
		fmt.Printf("  %4d MiB: %.1f MiB to the server, %.1f MiB from it\n", size/mib, median(up), median(down))
	}
	return nil
}

// copyThereAndBack returns the peak memory of three copies: to the server, from it, and of an empty file over the large
// one, which frees the server's memory.
func (t *testbed) copyThereAndBack(ctx context.Context, size int64) (peaks [3]float64, err error) {
	local, remote := filepath.Join(t.dir, "sparse"), source()+"/large"
	err = errors.Join(os.WriteFile(local, nil, 0o600), os.Truncate(local, size))
	for i, operands := range [][2]string{{local, remote}, {remote, os.DevNull}, {os.DevNull, remote}} {
		if err == nil {
			peaks[i], err = peakMemory(exec.CommandContext(ctx, t.command, "cp", operands[0], operands[1], "-o", t.options("")))
		}
	}
	return peaks, err
}

var highWater = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMemory runs cmd and returns its peak resident memory in MiB. It polls /proc, because a child's rusage starts from
// its parent's peak.
func peakMemory(cmd *exec.Cmd) (peak float64, err error) {
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for ; ; time.Sleep(2 * time.Millisecond) {
		bytes, alive := highWaterMark(cmd.Process.Pid)
		if !alive {
			return peak, cmd.Wait()
		}
		peak = float64(bytes) / mib
	}
}

// highWaterMark returns the peak resident memory of a process so far.
func highWaterMark(pid int) (bytes int64, alive bool) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	found := highWater.FindSubmatch(text)
	if found == nil {
		return 0, false
	}
	kilobytes, _ := strconv.ParseInt(string(found[1]), 10, 64)
	return kilobytes * kib, true
}
