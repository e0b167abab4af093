package main

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/metrics"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/xprt"
)

func TestStatsTakesIntervalsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"2": 2 * time.Second, "0.5": time.Second / 2, ".25": time.Second / 4, "2s": 2 * time.Second, "500ms": time.Second / 2, "1m": time.Minute,
	} {
		interval, count, err := parseSchedule([]string{text, "3"})
		require.NoError(t, err)
		assert.Equal(t, want, interval)
		assert.Equal(t, 3, count)
	}
	for _, text := range []string{"0", "-1", "1ns", "NaN", "inf", "99999999999999", "soon"} {
		execute(t.Context(), "stats", "--", ".", text).assertFails(t, "invalid interval '"+text+"'")
	}
	execute(t.Context(), "stats", ".", "1", "0").assertFails(t, "invalid count '0'")
	execute(t.Context(), "stats", ".", "1", "--prometheus").assertFails(t, "takes no INTERVAL")
	execute(t.Context(), "stats", "--json", "--prometheus").assertFails(t, "cannot go with")
}

func TestStatsFindsAMountWithoutLookingInside(t *testing.T) {
	mounts := parseMounts("/dev/a / ext4 rw 0 0\n" + `s:/a\134 /m/a\040b fuse.nfsrdma rw 0 0` + "\n" +
		"s:/b /m/hidden fuse.nfsrdma rw 0 0\nnone /m/hidden tmpfs rw 0 0\n" + `none /m/a\040b/tmp tmpfs rw 0 0` + "\n")
	assert.Equal(t, mountEntry{`s:/a\`, "/m/a b", true}, mounts[1])
	t.Chdir("/")
	for dir, want := range map[string]string{
		"/m/a b/.": "/m/a b", "m//a b/": "/m/a b", "/m/hidden/.": "/m/hidden/.", "/m/a b/tmp/x": "/m/a b/tmp/x", "link/../m/a b": "link/../m/a b",
	} {
		found, err := locateMount(dir, mounts)
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
	_, err := locateMount("/m/a b/d", mounts)
	assert.ErrorContains(t, err, "it is inside /m/a b")
}

func TestOptionsInForceSayAllThatWasSet(t *testing.T) {
	const text = "ro,vers=4.1,proto=rdma6,rsize=8192,wsize=4096,soft,timeo=7,retrans=0,sec=sys,uid=5,gid=6,nconnect=2," +
		"device=soft,memreg=register,credits=9,inline=2048,reminv,crc,addr=h,port=1,mounthost=m,mountport=2,noresvport," +
		"remoteports=fd00::1-fd00::3~fd00::9,localports=fd00::20,spread_reads,spread_writes,readahead=0,writebehind=8192,sync," +
		"acregmin=1,acregmax=2,acdirmin=3,acdirmax=4,nocto,lookupcache=pos,local_lock=flock,noacl,allow_other,suid,dev,noexec," +
		`logfile=/log,trace="/a,b"`
	options, err := nfsrdma.ParseOptions(text)
	require.NoError(t, err)
	s := metrics.Snapshot{
		Proto: nfsrdma.RDMA, Version: nfs.Version41, ReadSize: 8192, WriteSize: 4096,
		Transport: &xprt.Stats{Device: "soft", Mode: reg.Register}, Connections: make([]rpc.ConnectionActivity, 2),
	}
	assert.Equal(t, text, optionsInForce(&s, &options, rpc.AuthSys{}.Credential()))

	s = metrics.Snapshot{Proto: nfsrdma.TCP, Version: nfs.Version3, ReadSize: 4096, WriteSize: 4096}
	assert.Equal(t, "rw,vers=3,proto=tcp,rsize=4096,wsize=4096,hard,timeo=600,retrans=2,sec=none,"+
		"acregmin=3,acregmax=60,acdirmin=30,acdirmax=60,local_lock=all", optionsInForce(&s, new(nfsrdma.Options), rpc.Credential{}))
}

func TestRatesCoverOneIntervalAndCountACompoundOnce(t *testing.T) {
	reportAt := func(uptime time.Duration, n uint64) *mountReport {
		total := time.Duration(n*n) * time.Millisecond
		read := nfs.ProcStats{Name: "READ", Calls: n, TotalLatency: total, OnWire: nfs.Times{Total: total / 3}}
		r := &mountReport{Uptime: uptime}
		r.Stats = nfs.Stats{
			ReadBytes: 100 * n, Procedures: []nfs.ProcStats{{Name: "NULL", Calls: 1}}, Operations: []nfs.ProcStats{{Name: "COMPOUND", Calls: n}, read},
		}
		return r
	}
	assert.Equal(t, rates{Interval: 2 * time.Second, Calls: 15, ReadBytes: 1500, Procedures: []procRates{
		{Name: "COMPOUND", Calls: 15}, {Name: "READ", Calls: 15, Mean: 90 * time.Millisecond, OnWire: 30 * time.Millisecond},
	}}, reportAt(3*time.Second, 60).ratesSince(reportAt(time.Second, 30)))
}

func TestNamesOfMountsStayTextInMetricsAndInTheList(t *testing.T) {
	statuses := []mountStatus{
		{mountEntry: mountEntry{source: "s:/\xff\x1b[2J", dir: "/m\"} 1\nforged{a=\"\\"}, report: new(mountReport)},
		{mountEntry: mountEntry{source: "s:/b", dir: "/dead"}, err: errors.New("/dead: it has died")},
	}
	var out bytes.Buffer
	a := &app{console: newConsole(&out, io.Discard, nil)}
	require.NoError(t, a.printMetrics(statuses))
	assert.Contains(t, out.String(), `nfsrdma_up{dir="/dead",source="s:/b"} 0`+"\n")
	assert.Contains(t, out.String(), `nfsrdma_locks{dir="/m\"} 1\\nforged{a=\"\\",source="s:/\\xff\\x1b[2J"} 0`+"\n")
	problems, err := promlint.New(&out).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)

	a.printMounts(statuses)
	assert.Equal(t, 3, strings.Count(out.String(), "\n"))
	assert.NotContains(t, out.String(), "\x1b")
	assert.Contains(t, out.String(), "unknown: it has died")
}
