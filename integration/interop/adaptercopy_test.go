//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
)

// largeFile is odd, and more than the locked memory of an unprivileged copy.
const largeFile = 12*fixture.MiB + 1

// script returns shell text in which $run is the command on a link and $remote is dir as a source. It works in a
// directory of its own, and stops at the first failure. await retries a command for a minute or more.
func (g guest) script(l link, dir, text string) string {
	return fmt.Sprintf(`set -e; cd %s; run="%s -o device=%s,memreg=%s,vers=%s"; dir=%s; remote=%s:$dir
		await() { for i in $(seq 120); do "$@" && return; sleep 0.5; done; echo "timed out: $*"; return 1; }
		%s`, g.TempDir("/tmp"), g.command, l.device, l.mode, l.version, dir, l.address, text)
}

func testCopy(t *testing.T, g guest, l link) {
	copyBothWays(t, g, l, func(script string) string { return script })
}

func testCopyUnprivileged(t *testing.T, g guest, l link) {
	copyBothWays(t, g, l, func(script string) string {
		return asNobody(8192, `grep -q "^CapEff:.0*$" /proc/self/status || exit 9; `+script)
	})
}

func copyBothWays(t *testing.T, g guest, l link, wrap func(script string) string) {
	host, source := g.Share()
	require.NoError(t, os.CopyFS(host, os.DirFS(fixture.SourceTree(t, "text"))))
	require.NoError(t, os.WriteFile(filepath.Join(host, "large"), fixture.Data(0, largeFile), 0o644))
	dir, back := g.TempDir(lab.Mem), g.TempDir("/tmp")

	said := g.Run(wrap(g.script(l, dir, "$run cp -r "+source+"/. $remote; $run cp -r $remote/. "+back)))
	assert.Empty(t, said, "no connection should have failed")
	want := fixture.Sums(t, host)
	assert.Equal(t, want, g.Sums(dir))
	assert.Equal(t, want, g.Sums(back))
}

// outage stops the server, has the copy go on until it says that it is stuck, and starts the server again.
func outage(goOn string) string {
	return fmt.Sprintf(`
		trap "kill $copy; %[2]s; cat said" EXIT
		%[1]s
		%[3]s &
		rest=$!
		await grep -q "not responding" said
		%[2]s
		trap "cat said" EXIT
		wait $rest
	`, lab.StopServer, lab.StartServer, goOn)
}

// The source is a pipe: the server has some of the first half when it stops, and none of the second.
func testRestartWhileWriting(t *testing.T, g guest, l link) {
	dir := g.TempDir(lab.Mem)
	said := g.Run(g.script(l, dir, `
		head -c 8388609 /dev/urandom >$dir/want; mkfifo pipe
		$run cp pipe $remote/got 2>said & copy=$!
		exec 3>pipe
		head -c 4194304 $dir/want >&3
		begun() { find $dir -name ".nfsrdma-*" -size +1024k | grep -q .; }
		await begun`+outage("tail -c +4194305 $dir/want >&3")+`
		exec 3>&-
		wait $copy`))
	checkRecovered(t, g, dir, said)
}

// The target is a pipe, which holds the copy after its first MiB. The file is longer than any read-ahead.
func testRestartWhileReading(t *testing.T, g guest, l link) {
	dir := g.TempDir(lab.Mem)
	said := g.Run(g.script(l, dir, `
		head -c 25165825 /dev/urandom >$dir/want; mkfifo pipe
		$run cat $remote/want >pipe 2>said & copy=$!
		exec 3<pipe
		dd bs=65536 count=16 iflag=fullblock status=none <&3 >$dir/got
		test $(stat -c %s $dir/got) = 1048576`+outage("cat <&3 >>$dir/got")+`
		wait $copy`))
	checkRecovered(t, g, dir, said)
}

func checkRecovered(t *testing.T, g guest, dir, said string) {
	t.Helper()
	assert.Regexp(t, "server not responding.*\n.*server reconnected", said)
	sums := g.Sums(dir)
	require.Len(t, sums, 2)
	assert.Equal(t, sums["want"], sums["got"])
}

// A copy from a silent pipe holds a connection open. Once the runtime has settled, two seconds must pass in which no
// thread of it is woken or charged a tick.
func testIdle(t *testing.T, g guest, l link) {
	said := g.Run(g.script(l, g.TempDir(lab.Mem), `
		mkfifo pipe
		$run cp pipe $remote/file & copy=$!
		exec 3>pipe
		connected() { # A queue pair is listed under the thread that made it.
			threads=$(echo $(ls /proc/$copy/task) | tr " " "|")
			rdma resource show qp | grep -Eq "link `+l.device+`/.* state RTS .*pid ($threads) "
		}
		await connected
		activity() { grep ctxt_switches /proc/$copy/task/*/status; cut -d " " -f 14,15 /proc/$copy/stat; }
		for i in $(seq 10); do
			activity >before; sleep 2; activity >after
			if cmp -s before after; then echo idle; break; fi
		done
		diff before after
		connected
		exec 3>&-
		wait $copy`))
	assert.Equal(t, "idle", said)
}
