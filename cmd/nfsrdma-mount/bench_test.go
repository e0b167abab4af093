package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

func TestBenchHelpGivesNoDefaultBlock(t *testing.T) {
	assert.Contains(t, execute(t.Context(), "bench", "--help").stdout, "or 4K for randread\n")
}

func TestBenchRunsEachWorkAndLeavesNothing(t *testing.T) {
	r := newRig(t)
	var results []workload.Result
	require.NoError(t, json.Unmarshal([]byte(r.must("bench", export, "--size", "8M", "--time", "5ms", "--json")), &results))
	require.Len(t, results, len(workload.Standard()))
	for i, want := range workload.Standard() {
		got := results[i]
		assert.Equal(t, want, got.Work)
		assert.Positive(t, got.Seconds)
		if want.Kind == workload.Upload || want.Kind == workload.Download {
			assert.EqualValues(t, 8<<20, got.Bytes)
		} else {
			assert.GreaterOrEqual(t, got.Calls, int64(want.Depth))
			assert.Equal(t, got.Calls*int64(want.Block), got.Bytes)
		}
	}
	table := r.must("bench", export, "--size", "1M", "--time", "5ms", "--work", "read,getattr", "--block", "8K", "--depth", "3")
	assert.Regexp(t, `^Work .*\nread +8(\.0)? KiB +3 .*\ngetattr +- +3 .*\n$`, table)
	assert.NotContains(t, r.must("ls", "-a", export), "bench")
}

func TestBenchRefusesASmallFileBeforeAnyWork(t *testing.T) {
	got := newRig(t).run("bench", export, "--size", "1M", "--work", "getattr,write")
	got.assertFails(t, "--size is too small for write: the blocks in flight, 8 × 1048576 bytes, do not fit")
	assert.Empty(t, got.stdout)
}

func TestBenchChecksTheSizeAgainstTheBlocksThatItUses(t *testing.T) {
	table := newRig(t).must("bench", export, "--size", "1M", "--time", "5ms", "--work", "write", "-o", "wsize=65536")
	assert.Regexp(t, `\nwrite +64 KiB +8 `, table)
}

func TestBenchCleansUpAfterAFailure(t *testing.T) {
	r := newRig(t)
	for line, message := range map[string]string{
		"--size 64M":               "no space left",
		"--size 1M --work write":   "do not fit",
		"--work sprint":            `unknown work "sprint"`,
		"--files 0":                "--files must be from 1",
		"--work create --block 1M": "no space left",
		"--depth -1":               "--depth",
	} {
		r.run(append([]string{"bench", export}, strings.Fields(line)...)...).assertFails(t, message)
		assert.NotContains(t, r.must("ls", "-a", export), "bench", line)
	}

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan outcome)
	go func() { done <- execute(ctx, r.ports, "bench", export, "--size", "8M", "--time", "1h") }()
	for !strings.Contains(r.must("ls", "-a", export), "bench") {
		time.Sleep(time.Millisecond)
	}
	cancel()
	assert.Equal(t, 1, (<-done).status)
	assert.NotContains(t, r.must("ls", "-a", export), "bench")
}

func TestBenchRunsSmallFileWorksInAnyOrder(t *testing.T) {
	r := newRig(t)
	for _, works := range []string{"remove", "stat,readfile", "create,stat,create,remove,readfile"} {
		// The large file would not fit on the server, so this also shows that it is not made.
		out := r.must("bench", export, "--work", works, "--files", "7", "--block", "100", "--depth", "3", "--json")
		var results []workload.Result
		require.NoError(t, json.Unmarshal([]byte(out), &results))
		var kinds []string
		for _, got := range results {
			kinds = append(kinds, string(got.Kind))
			assert.EqualValues(t, 7, got.Calls)
			assert.EqualValues(t, map[workload.Kind]int{"create": 700, "readfile": 700}[got.Kind], got.Bytes)
		}
		assert.Equal(t, works, strings.Join(kinds, ","))
		assert.NotContains(t, r.must("ls", "-a", export), "bench")
	}
}
