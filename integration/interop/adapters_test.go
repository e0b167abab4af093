//go:build interop

package interop

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// roce6 is the IPv6 address that these tests give to rxe0's link.
const roce6 = "fd00::1"

var losses = flag.Int("losses", 30, "how many connections the storm of cancellations must cost")

var skipOnRxe = flag.String("skip-on-rxe", "Version4/register/Posix",
	"the parts of TestAdapters/Version4/Suite to leave out; the POSIX suite takes about a minute in each mode")

// cgoChecked makes a program stop at any breach of cgo's pointer rules.
var cgoChecked = []string{"CGO_ENABLED=1", "GOEXPERIMENT=cgocheck2"}

// A link is a real driver in one registration mode, and a version of NFS.
type link struct{ device, address, mode, version string }

var links = []link{{"rxe0", lab.RoCE, "frmr", "3"}, {"rxe0", lab.RoCE, "register", "3"}, {"siw0", lab.IWARP, "register", "3"}}

// A guest runs the command with hardware support, inside the lab.
type guest struct {
	*lab.Lab
	command string
}

// TestAdapters is one test so that the command is built once.
func TestAdapters(t *testing.T) {
	linux := lab.Open(t)
	command := linux.Install(cgoChecked, "build", "-tags", "ibverbs", "./cmd/nfsrdma-mount")
	linux.Run("ip addr replace " + roce6 + "/64 dev roce0 nodad")
	run := func(name string, f func(*testing.T, guest)) {
		t.Run(name, func(t *testing.T) {
			g := guest{lab.Open(t), command}
			t.Cleanup(g.CheckKernel)
			f(t, g)
		})
	}
	run("Conformance", testConformance)
	run("Library", testLibrary)
	run("Devices", testDevices)
	run("Auto", testAuto)
	run("Mistakes", testMistakes)
	run("BuildWithoutTheTag", testBuildWithoutTheTag)
	for _, l := range links {
		for name, f := range map[string]func(*testing.T, guest, link){
			"Copy": testCopy, "CopyUnprivileged": testCopyUnprivileged, "Idle": testIdle,
			"RestartWhileWriting": testRestartWhileWriting, "RestartWhileReading": testRestartWhileReading,
		} {
			run(name+"/"+l.device+"/"+l.mode, func(t *testing.T, g guest) { f(t, g, l) })
		}
	}
	run("Version4/Suite", testVersion4)
	for _, s := range setups([]nfs.Version{nfs.Version41, nfs.Version42}) {
		run("Version4/Copy/"+s.name(), func(t *testing.T, g guest) {
			testCopy(t, g, link{"rxe0", lab.RoCE, s.mode.String(), string(s.version)})
		})
	}
	run("Version4/RestartWhileWriting", func(t *testing.T, g guest) {
		testRestartWhileWriting(t, g, link{"rxe0", lab.RoCE, "frmr", "4.2"})
	})
}

// asNobody drops root, and with it CAP_IPC_LOCK. The script must hold no single quote.
func asNobody(lockedKiB int, script string) string {
	return fmt.Sprintf("su nobody -c 'ulimit -l %d && %s'", lockedKiB, script)
}

func testConformance(t *testing.T, g guest) {
	suite := g.Install(cgoChecked, "test", "-c", "-tags", "ibverbs,adapters", "./verbs/ibv")
	for address, device := range map[string]string{lab.RoCE: "rxe0", roce6: "rxe0", lab.IWARP: "siw0"} {
		out := g.Run(suite + " -test.v -addresses " + address)
		assert.Contains(t, out, "--- PASS: TestConformance/"+device+"/"+address+"/")
		assert.NotContains(t, out, "--- SKIP")
	}
}

// testLibrary runs the tests of package adapters.
func testLibrary(t *testing.T, g guest) {
	suite := g.Install(cgoChecked, "test", "-c", "-tags", "guest,ibverbs", "./integration/adapters")
	out := g.Run(fmt.Sprintf("%s -test.v -test.skip Version4 -test.timeout %v -losses %d",
		suite, 12*time.Minute+time.Duration(*losses)*time.Second, *losses))
	t.Log(out)
	assert.Contains(t, out, "--- PASS")
}

// packTools copies the host's tar and git into $0, with their libraries. The guest has the same C library.
const packTools = `for tool in $(command -v tar) $(command -v git); do
	cp -L "$tool" $(ldd "$tool" | awk '$2 == "=>" && $1 !~ /^libc\./ { print $3 }') "$0"
done
ln -s git "$0/git-upload-pack"`

// testVersion4 runs the tests of package adapters that need the command and more programs than the guest has.
func testVersion4(t *testing.T, g guest) {
	suite := g.Install(cgoChecked, "test", "-c", "-tags", "guest,ibverbs", "./integration/adapters")
	host, tools := g.Share()
	fixture.Output(t, "sh", "-ec", packTools, host)
	dir := g.TempDir("/tmp") // Programs start much faster from the guest's memory than from the share.
	g.Run(fmt.Sprintf("cp -a %s/* %s && cp %s %[2]s/nfsrdma-mount", tools, dir, g.command))
	out := g.Run(fmt.Sprintf("PATH=%s:$PATH LD_LIBRARY_PATH=%[1]s %s -test.v -test.run Version4 -test.skip '%s' >%[1]s/log 2>&1; "+
		"status=$?; grep -v '^=== ' %[1]s/log; exit $status", dir, suite, *skipOnRxe))
	t.Log(out)
	assert.Contains(t, out, "--- PASS: TestVersion4")
}

func testDevices(t *testing.T, g guest) {
	var devices []struct {
		Name, Protocol string
		Modes          []string
		Limits         struct {
			LockedBytes int `json:"locked_bytes"`
		}
	}
	require.NoError(t, json.Unmarshal([]byte(g.Run(asNobody(4096, g.command+" devices --json"))), &devices))
	assert.Equal(t,
		"[{rxe0 RoCE [frmr register] {4194304}} {siw0 iWARP [register] {4194304}} {soft iWARP [frmr register] {0}}]",
		fmt.Sprint(devices))
	assert.Contains(t, g.Run(g.command+" version"), "with RDMA hardware support")
}

func testAuto(t *testing.T, g guest) {
	for arguments, want := range map[string]string{
		lab.RoCE:                      "rxe0 frmr, with local",
		roce6:                         "rxe0 frmr, with local",
		lab.RoCE + " -o reminv":       "rxe0 frmr, with remote",
		lab.IWARP + " -o reminv":      "siw0 register, with local",
		lab.IWARP:                     "siw0 register, with local",
		lab.IWARP + " -o device=siw0": "siw0 register, with local",
	} {
		device, mode, _ := strings.Cut(want, " ")
		assert.Regexp(t, "\nDevice +"+device+"\nMode +"+mode, g.Run(g.command+" ping "+arguments), arguments)
	}
	assert.Contains(t, g.Run(g.command+" demo -o memreg=frmr /etc/passwd"), "All bytes are identical")
}

func testMistakes(t *testing.T, g guest) {
	const plain = "198.51.100.1" // The guest's own, on a link without RDMA.
	g.Run("ip link add plain0 up type dummy && ip addr add " + plain + "/32 dev plain0")
	t.Cleanup(func() { g.Run("ip link del plain0") })

	ping := g.command + " ping "
	for command, want := range map[string]string{
		ping + lab.RoCE + " -o device=mlx5_0":     `no such RDMA device; this host has "rxe0", "siw0"`,
		ping + lab.RoCE + " -o device=siw0":       `route .* rxe0, which is not siw0; .*device=auto`,
		ping + plain + " -o device=rxe0":          `no RDMA device has a route .*network of rxe0`,
		ping + plain + " -o port=20050":           `connection refused; .*device=soft was used because no adapter has a route`,
		ping + "127.0.0.1 -o device=rxe0":         `loopback address; .*device=soft`,
		ping + "127.0.0.1 -o port=20050":          `connection refused; .*on an iWARP device`,
		ping + lab.RoCE + " -o port=20050":        `connection refused; .*portlist.* as rxe0`,
		ping + lab.IWARP + " -o port=20050":       `connection refused; .*portlist.* as siw0`,
		ping + lab.IWARP + " -o port=2049":        `rejected by the peer; siw0 .*port=`,
		ping + lab.IWARP + " -o memreg=frmr":      `memreg=frmr is not supported by the device siw0; use memreg=register`,
		asNobody(0, ping+lab.RoCE):                `limit of 0 KiB: raise it with ulimit -l`,
		asNobody(16, ping+lab.IWARP):              `limit of 16 KiB: raise it with ulimit -l`,
		asNobody(36, ping+lab.RoCE):               `limit of 36 KiB: raise it with ulimit -l`,
		asNobody(0, ping+"-o device=rxe0 "+roce6): `limit of 0 KiB: raise it with ulimit -l`,
	} {
		assert.Regexp(t, want, g.Refusal(command), command)
	}
}

func testBuildWithoutTheTag(t *testing.T, g guest) {
	pure := g.Install([]string{"CGO_ENABLED=0"}, "build", "./cmd/nfsrdma-mount")
	assert.Contains(t, g.Refusal(pure+" ping -o port=20050 "+lab.RoCE), "-tags ibverbs")
	assert.Contains(t, g.Refusal(pure+" ping -o device=rxe0 "+lab.RoCE), "-tags ibverbs")
	assert.Regexp(t, `rxe0 \(RoCE\)\n  Unusable .*-tags ibverbs`, g.Run(pure+" devices"))
}
