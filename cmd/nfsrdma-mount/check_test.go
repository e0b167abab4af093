package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/check"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func TestCheckPassesTheEmbeddedServer(t *testing.T) {
	r := newRig(t)
	out := r.must("check", export, "-o", "vers=4,rsize=65536")
	assert.Regexp(t, `(?m)^ok +RFC 8166 §3.4.6 +Write chunk \(4.1, 4.2\)$`, out)
	assert.Regexp(t, `\n\d+ ok, 0 wrong, 0 not offered, 0 not tried\n$`, out)
	assert.Empty(t, r.must("ls", export))

	r.run("check", export, "-o", "ro").assertFails(t, "cannot make a directory to work in: read-only file system")
	r.run("check", export+"/missing").assertFails(t, "missing")
}

func TestCheckFailsAWrongServer(t *testing.T) {
	s, device := server.New(server.Config{Personality: server.Linux}), hca.New(hca.Config{})
	defer device.Close()
	defer s.Close()
	address, err := s.ListenRDMA(device, "127.0.0.1:0")
	require.NoError(t, err)

	url := fmt.Sprintf("nfs://127.0.0.1:%d/export?vers=4.1", netip.MustParseAddrPort(address).Port())
	o := execute(t.Context(), "check", "--json", url, "-o", "memreg=frmr,rsize=65536")
	o.assertFails(t, "the server gets these wrong: remote invalidation is announced\n")
	var results []check.Result
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &results))
	assert.Contains(t, results, check.Result{Check: "Write chunk", Rule: "RFC 8166 §3.4.6", Version: "4.1", Mode: reg.FRMR, Verdict: check.OK})
}

func TestCheckKeepsAServersTextAsText(t *testing.T) {
	var out bytes.Buffer
	a := &app{console: newConsole(&out, io.Discard, nil)}
	require.NoError(t, a.printChecks([]check.Result{{Check: "mount", Version: "3", Verdict: check.NotTried, Detail: "\x1b[2J\nok"}}))
	assert.Contains(t, out.String(), `\x1b[2J\nok`)
}
