package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/embedded"
	"github.com/nfsrdma/nfsrdma/nfs"
)

func TestCommandsWorkOnAServerWithOneVersion(t *testing.T) {
	for _, version := range []nfs.Version{nfs.Version3, nfs.Version41, nfs.Version42} {
		t.Run(string(version), func(t *testing.T) {
			t.Chdir(t.TempDir())
			s, err := embedded.Start(embedded.Config{Host: "127.0.0.1", Versions: servedVersions[version]})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, s.Close()) })
			r := rig{t, fmt.Sprintf("-oport=%d,mountport=%d", s.RDMA.Port(), s.Mount.Port())}

			r.upload("file")
			assert.Equal(t, "file\n", r.must("ls", export+"/top"))
			assert.Equal(t, "file", r.must("cat", export+"/top/file"))
			for _, operand := range []string{"127.0.0.1", export + "/top"} {
				assert.Regexp(t, "\nVersion +"+version+"\n", r.must("ping", operand))
			}
			other := map[nfs.Version]string{nfs.Version3: "vers=4", nfs.Version41: "vers=4.2", nfs.Version42: "vers=3"}
			r.run("ping", "127.0.0.1", "-o", other[version]).assertFails(t, "version")
		})
	}
}

func TestDemoShowsTheVersion(t *testing.T) {
	o := runDemo(t, "-o", "vers=4,memreg=frmr")
	require.Zero(t, o.status, o.stderr)
	assert.Regexp(t, `NFS version +4.2\n`, o.stdout)
	assert.Regexp(t, `Read chunks +[1-9]\d*\nWrite chunks +[1-9]`, o.stdout)
}
