package lab

// KernelMount returns a shell command that mounts a directory of the guest's server with the kernel's client, and prints
// the mount point. It uses version 4.1, since with 4.2 that client reads zeros from nfs-ganesha 4.3.
func KernelMount(dir string) string {
	return `m=$(mktemp -d) && mount.nfs 127.0.0.1:` + dir + ` $m -o vers=4.1,proto=tcp,nosharecache && echo $m`
}

// KernelUnmount returns a shell command that undoes [KernelMount], unless a power cut has.
func KernelUnmount(point string) string {
	return "test ! -d " + point + " || { umount -l " + point + " && rmdir " + point + "; }"
}

// MountByKernel mounts dir with the kernel's client until the test ends, and returns the mount point in the guest.
func (l *Lab) MountByKernel(dir string) string {
	l.t.Helper()
	point := l.Run(KernelMount(dir))
	l.t.Cleanup(func() { l.Run(KernelUnmount(point)) })
	return point
}

// ListState returns a shell command that prints a line for each open, lock and delegation which the server has granted
// to a client of ours, if the line matches a pattern. A line has the file's name and that of its directory.
func ListState(pattern string) string {
	return `for c in /proc/fs/nfsd/clients/*; do grep -qs '^name: "nfsrdma ' $c/info && grep -s '` + pattern + `' $c/states || :; done`
}
