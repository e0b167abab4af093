//go:build guest

package differential

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A setup says how a directory of the guest's server is mounted.
type setup struct {
	export, options string
	kernel          bool
	// relayed sends the calls through the relay, so that a scenario can pause the server.
	relayed bool

	// The rest applies only to our mount, since the kernel's has no process and is open to all users.
	allowOther, ownPIDNamespace bool
	owner                       *user // nil means root.
}

var (
	shared       = setup{export: "/export/mem", options: "suid,dev", allowOther: true}
	sharedDisk   = setup{export: "/export/disk", allowOther: true}
	squashed     = setup{export: "/export/secure", allowOther: true}
	rootOnly     = setup{export: "/export/mem"}
	squashedRoot = setup{export: "/export/secure"}
	aliceOnly    = setup{export: "/export/mem", owner: &alice}
	pausable     = setup{export: "/export/mem", relayed: true}
)

func (m setup) with(options string) setup {
	m.options = strings.Trim(m.options+","+options, ",")
	return m
}

func (m setup) byKernel() setup {
	return setup{export: m.export, options: m.options, relayed: m.relayed, kernel: true}
}

func (m setup) String() string {
	if m.kernel {
		return fmt.Sprintf("the kernel's mount of %s (%s)", m.export, m.options)
	}
	if m.allowOther {
		m = m.with("allow_other")
	}
	return fmt.Sprintf("%s's mount of %s (%s)", cmp.Or(m.owner, &root).name, m.export, m.options)
}

// A mount lasts until the last test ends, because mounting is slow in the guest.
type mount struct {
	point string
	// ended is closed when the mounting process has ended. Only then may output be read.
	ended  chan struct{}
	output bytes.Buffer
}

var mounts = map[setup]*mount{}

// mountPoint mounts m unless that was done before.
func (m setup) mountPoint() (string, error) {
	if existing, ok := mounts[m]; ok {
		return existing.point, nil
	}
	point, err := os.MkdirTemp("", "mount")
	if err != nil {
		return "", err
	}
	if err := m.nameKernelClient(); err != nil {
		return "", err
	}
	made := &mount{point: point, ended: make(chan struct{})}
	cmd := m.command(point)
	cmd.Stdout, cmd.Stderr = &made.output, &made.output
	if err := errors.Join(os.Chmod(point, 0o777), cmd.Start()); err != nil {
		return "", err
	}
	go func() {
		_ = cmd.Wait() // The mount table and the output say more.
		close(made.ended)
	}()
	eventually(hangLimit, func() bool { return isClosed(made.ended) || !m.kernel && isMounted(point) })
	if !isMounted(point) {
		_ = cmd.Process.Kill() // It has most likely ended.
		<-made.ended
		return "", errors.Join(fmt.Errorf("%v failed: %s", m, &made.output), os.Remove(point))
	}
	mounts[m] = made
	return point, nil
}

// nameKernelClient keeps the kernel's relayed mounts of version 4 apart from its others. Under one name it would find
// that both ports lead to one server, and use the first connection for all.
func (m setup) nameKernelClient() error {
	if !m.kernel || !version4() {
		return nil
	}
	return os.WriteFile("/sys/fs/nfs/net/nfs_client/identifier", fmt.Append(nil, "relayed=", m.relayed), 0)
}

func (m setup) command(point string) *exec.Cmd {
	port := nfsPort
	if m.relayed {
		port = relayPort()
	}
	source := "127.0.0.1:" + m.export
	options := fmt.Sprintf("vers=%s,proto=tcp,port=%d,%snosuid,nodev", *version, port, byVersion("nolock,", ""))
	if m.kernel {
		return exec.Command("mount.nfs", source, point, "-o", options+","+m.with("nosharecache,retry=0").options)
	}
	if m.allowOther {
		options += ",allow_other"
	}
	cmd := exec.Command(*command, "--foreground", source, point, "-o", strings.Trim(options+","+m.options, ","))
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: cmp.Or(m.owner, &root).credential()}
	if m.ownPIDNamespace {
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID
	}
	return cmd
}

func isMounted(point string) bool {
	table, _ := os.ReadFile("/proc/mounts")
	return bytes.Contains(table, []byte(" "+point+" "))
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func unmountAll() (err error) {
	for m, made := range mounts {
		err = errors.Join(err, unix.Unmount(made.point, unix.MNT_DETACH), os.Remove(made.point))
		if !eventually(hangLimit, func() bool { return isClosed(made.ended) }) {
			err = errors.Join(err, fmt.Errorf("the process of %v outlives it", m))
		} else if bytes.Contains(made.output.Bytes(), []byte("goroutine ")) {
			err = errors.Join(err, fmt.Errorf("the process of %v crashed:\n%s", m, &made.output))
		}
	}
	return err
}
