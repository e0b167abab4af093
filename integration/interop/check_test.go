//go:build interop

package interop

import (
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
)

func TestCheckNamesOnlyTheRealFaultsOfLinux(t *testing.T) {
	linux := lab.Open(t)
	linux.AwaitGraceEnd()
	dir := linux.TempDir(lab.Mem)
	command := exec.Command(fixture.Command(t), "check", "--json", linux.Source(dir), "-o", "timeo=600")
	out, err := command.Output()
	require.Error(t, err)
	assert.Equal(t, 1, command.ProcessState.ExitCode())

	var results []struct{ Check, Version, Verdict, Detail string }
	require.NoError(t, json.Unmarshal(out, &results))
	others := map[string]string{}
	for _, r := range results {
		if r.Verdict != "ok" {
			t.Log(r)
			others[r.Version+" "+r.Check] = r.Verdict
		}
	}
	want := map[string]string{"3 READDIR within its count": "wrong", "3 remote invalidation is announced": "wrong"}
	for _, version := range []string{"4.1", "4.2"} {
		for _, check := range []string{
			"READLINK by Write chunk", "two READs in one COMPOUND", "position-zero and Read chunk together", "remote invalidation is announced",
		} {
			want[version+" "+check] = "wrong"
		}
		want[version+" two READs and one Write chunk"] = "not tried"
	}
	assert.Equal(t, want, others)
	assert.Empty(t, linux.Run("ls -A "+dir+"; grep -s 'nfsrdma check' /proc/fs/nfsd/clients/*/info || :"))
	linux.CheckKernel()
}
