//go:build fuse

package integration

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

// The script has a mount namespace of its own, in which /sbin holds only the helpers named in its arguments.
const remount = `
	command=$1 source=$2 options=$3 dir=$4/mnt sbin=$4/sbin
	shift 4
	mkdir "$dir" "$sbin"
	for helper; do ln -s "$command" "$sbin/$helper"; done
	mount --bind "$sbin" /sbin
	mount -t nfsrdma "$source" "$dir" -o "$options"
	trap 'umount --lazy "$dir"' EXIT
	mount -o remount,ro "$dir" 2>&1 || echo status $?
	echo still writable >"$dir/file"
	cat "$dir/file"
`

func TestRemountGetsAClearAnswerWithTheHelpersOfThePackage(t *testing.T) {
	helpers := captured(regexp.MustCompile(`/usr/sbin/(mount\.[\w.]+)`), repositoryText(t, "release/build"))
	served, dir := fixture.Serve(t), t.TempDir()
	for _, more := range []string{"", "allow_other"} {
		args := []string{"--mount", "sh", "-ec", remount, "sh",
			fixture.Command(t), served.Source, served.Options("logfile="+dir+"/log", more), t.TempDir()}
		assert.Regexp(t, `^[^\n]*"remount".*unmount it and mount it again\nstatus 1\nstill writable\n$`,
			fixture.Output(t, "unshare", append(args, helpers...)...))
	}
}
