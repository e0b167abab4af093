//go:build guest

package adapters

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/likeos"
	"github.com/nfsrdma/nfsrdma/internal/fusefs/fusetest"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// workloads are shell scripts that run in a mount. The server's own view of that directory is $server.
var workloads = map[string]string{
	"tar": `mkdir /tmp/$$; cp -a /etc /tmp/$$; cd /tmp/$$; head -c 2097155 /dev/urandom >noise; ln noise hard; ln -s noise soft
		tar -cf ../$$.tar .; cd -; tar -xf /tmp/$$.tar; tar --compare -f /tmp/$$.tar; tar -C $server --compare -f /tmp/$$.tar
		rm -r /tmp/$$ /tmp/$$.tar`,
	"git": `export HOME=/ GIT_AUTHOR_NAME=Test GIT_COMMITTER_NAME=Test EMAIL=test@example.org
		git init -q origin; cd origin; cp /etc/services /etc/protocols .; git add .; git commit -qm first
		git clone -q . ../clone; cd ../clone; echo more >>services; git mv protocols moved; git commit -qam second
		git gc -q; git fsck --full --strict; git -C $server/clone fsck --full --strict
		test "$(git status --porcelain)$(git log --format=%s | xargs)" = "second first"`,
	"fio": `truncate -s 1048576 buffered.0.0 direct.0.0 synced.0.0
		verify() {
			fio --rw=randwrite --size=1m --bsrange=513-70001 --bs_unaligned --randseed=1 --verify=crc32c --verify_fatal=1 \
				--verify_state_save=0 --fallocate=none "$@" --name=buffered --name=direct --direct=1 --name=synced --fsync=5
		}
		verify; for file in *; do cmp $file $server/$file; done`,
}

// TestVersion4 needs nfsrdma-mount, git and GNU tar on the PATH.
func TestVersion4(t *testing.T) {
	eachMode(t, func(t *testing.T, options string) {
		options += ",device=rxe0,vers=4.2"
		t.Run("LikeOS", func(t *testing.T) {
			client, dir := mount(t, lab.RoCE, options)
			require.NoError(t, os.Chmod(dir, 0o755))
			likeos.Check(t, client, 4)
		})

		server, dir := run(t, "mktemp -d -p %s", lab.Mem), t.TempDir()
		t.Cleanup(func() { assert.NoError(t, os.RemoveAll(server)) })
		run(t, "nfsrdma-mount %s:%s %s -o %s,logfile=/dev/console", lab.RoCE, server, dir, options)
		t.Cleanup(func() { run(t, "umount %s", dir) })
		t.Run("Posix", func(t *testing.T) { fusetest.Posix(t, dir, nfs.Version42) })
		for name, script := range workloads {
			t.Run(name, func(t *testing.T) {
				run(t, "mkdir %s/%s; cd %[1]s/%[2]s; server=%s/%[2]s; %[4]s", dir, name, server, script)
			})
		}
		assert.Regexp(t, `(?s)Version +4.2\n.*Device +rxe0\n.*\nOperation .*\nOPEN +[1-9]`, run(t, "nfsrdma-mount stats %s", dir))
	})
}
