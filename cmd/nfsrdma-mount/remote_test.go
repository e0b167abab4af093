package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLinksInOperandsMeanWhatTheyDoOnTheServer(t *testing.T) {
	r := newRig(t)
	require.NoError(t, os.Mkdir("dir", 0o777))
	for name, text := range map[string]string{
		"todir": "/export/top/dir", "tofile": "../../export/top/dir/file", "outside": "/top/dir/file",
	} {
		require.NoError(t, os.Symlink(text, name))
	}
	r.upload("dir/file", "new")
	const top = export + "/top/"
	assert.Equal(t, "dir/filedir/file", r.must("cat", top+"todir/file", top+"tofile"))
	assert.Equal(t, "file\n", r.must("ls", top+"todir"))
	assert.Contains(t, r.must("ls", "-l", top+"outside"), "-> /top/dir/file")
	r.run("cat", top+"outside").assertFails(t, `no export holds "/top/dir/file"`)
	r.run("cp", "new", top+"outside").assertFails(t, "dangling")

	r.must("cp", top+"tofile", top+"todir")
	r.must("cp", "new", top+"tofile")
	assert.Equal(t, "dir/filenew", r.must("cat", top+"dir/tofile", top+"dir/file"))
	r.must("cp", "-r", top+"outside", "link")
	text, err := os.Readlink("link")
	require.NoError(t, err)
	assert.Equal(t, "/top/dir/file", text)
}
