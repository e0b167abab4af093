package nfsafero

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestErrorsThatAnErrnoWouldMisstateStayWhole(t *testing.T) {
	const serverFault = nfs.Status(10006)
	for _, cause := range []error{fmt.Errorf("%w: opening the adapter: %w", rpc.ErrNotSent, syscall.ENOENT), serverFault} {
		err := osError(&fs.PathError{Op: "stat", Path: "f", Err: cause})
		assert.ErrorIs(t, err, cause)
		assert.False(t, os.IsNotExist(err))
	}
}
