package fusefs

import (
	"encoding/binary"
	"os"
	"reflect"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A kernel is the other end of the FUSE connection, as far as we send it more than replies.
// A notification about something that it has forgotten fails harmlessly, so none returns an error.
type kernel struct {
	server *fuse.Server
	device *os.File // belongs to server
}

func newKernel(server *fuse.Server) kernel {
	// go-fuse can neither send the flag that expireEntry needs nor tell that the connection has ended, and it keeps
	// the device to itself. Every test that mounts would fail if a new version moved this field.
	device := reflect.ValueOf(server).Elem().FieldByName("fuseFD").Elem().FieldByName("file")
	return kernel{server, (*os.File)(device.UnsafePointer())}
}

func (k kernel) offers(capability uint64) bool {
	return k.server.KernelSettings().Flags64()&capability != 0
}

// mapsUncachedFiles reports whether a file that is opened with FOPEN_DIRECT_IO can be mapped (Linux 6.6).
func (k kernel) mapsUncachedFiles() bool { return k.offers(fuse.CAP_DIRECT_IO_ALLOW_MMAP) }

// expiresEntries reports whether expireEntry leaves an entry in place (Linux 6.2). An older kernel removes it, which
// detaches what is mounted there and makes the path of an open file or a working directory read as deleted.
func (k kernel) expiresEntries() bool { return k.offers(fuse.CAP_HAS_EXPIRE_ONLY) }

// awaitsWriteBack reports whether dropPages is sure to wait for pages that the kernel had begun to write already, as it
// does at munmap. It has since Linux 6.16, and this is the first version of the protocol that is certainly later.
func (k kernel) awaitsWriteBack() bool { return k.server.KernelSettings().Minor >= 45 }

// dropAttributes makes the kernel forget the attributes of a node, and ignore those in any reply that is under way.
// It never blocks.
func (k kernel) dropAttributes(node uint64) { k.server.InodeNotify(node, -1, 0) }

// dropPages is dropAttributes, and also drops a range of pages, or with length 0 all of them. The kernel first writes
// those that are dirty and waits for those that are being read or written, so no READ or WRITE may wait for the caller.
func (k kernel) dropPages(node uint64, offset, length int64) {
	k.server.InodeNotify(node, offset, length)
}

// storePages puts data in the pages of a node, and makes the file at least long enough to hold it.
func (k kernel) storePages(node uint64, offset int64, data []byte) {
	k.server.InodeNotifyStoreCache(node, offset, data)
}

// hasByte reports whether the pages of a node hold the byte at offset, and its length covers that.
func (k kernel) hasByte(node uint64, offset int64) bool {
	n, _ := k.server.InodeRetrieveCache(node, offset, make([]byte, 1))
	return n > 0
}

// expireEntry makes the kernel look a name up again before its next use. It waits for the directory's lock, which
// the kernel holds during most requests about that directory.
func (k kernel) expireEntry(dir uint64, base string) {
	const headerSize, bodySize = 16, 16
	code, order := int32(fuse.NOTIFY_INVAL_ENTRY), binary.NativeEndian
	message := order.AppendUint32(nil, uint32(headerSize+bodySize+len(base)+1))
	message = order.AppendUint64(order.AppendUint32(message, uint32(-code)), 0)
	message = order.AppendUint32(order.AppendUint32(order.AppendUint64(message, dir), uint32(len(base))), fuse.EXPIRE_ONLY)
	k.control(func(fd int) { _, _ = unix.Write(fd, append(append(message, base...), 0)) })
}

// disconnected reports whether the file system has been unmounted, or its connection aborted.
func (k kernel) disconnected() bool {
	ended := true
	k.control(func(fd int) {
		device := []unix.PollFd{{Fd: int32(fd)}}
		_, _ = unix.Poll(device, 0)
		ended = device[0].Revents&unix.POLLERR != 0
	})
	return ended
}

// control runs use unless the device is closed. It takes none of the locks of os.File, since use may block.
func (k kernel) control(use func(fd int)) {
	if conn, err := k.device.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { use(int(fd)) })
	}
}
