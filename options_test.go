package nfsrdma

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/options.md")

func TestOptionsAreReadAsForMountNFS(t *testing.T) {
	for text, want := range map[string]Options{
		"": {},
		"async,vers=3,rsize=1048576,wsize=1048576,rdma,port=20049": {
			Version: nfs.Version3, Proto: RDMA, Port: 20049, ReadSize: 1 << 20, WriteSize: 1 << 20,
		},
		"rw,intr,hard,nolock,rdma,port=20049,vers=3": {
			Version: nfs.Version3, Proto: RDMA, Port: 20049, FUSE: FUSEOptions{Locking: LockingLocal},
		},
		"defaults,nofail,_netdev,noauto,x-systemd.automount,proto=rdma": {Proto: RDMA},
		"relatime,namlen=255,mountaddr=10.0.0.2,mountvers=3,mountport=892,local_lock=none,addr=[::1]": {
			MountHost: "10.0.0.2", MountPort: 892, Host: "::1",
		},
		"soft,timeo=15,retrans=0":               {Soft: true, Timeout: 1500 * time.Millisecond, Retransmits: new(0)},
		"ro , , tcp,":                           {ReadOnly: true, Proto: TCP},
		"proto=tcp6,nconnect=16,resvport":       {Proto: TCP, IPv6: true, Connections: 16, ReservedPort: ReservedPortAlways},
		"sec=null,uid=0,gid=4294967295":         {Security: SecurityNone, UID: new(uint32(0)), GID: new(uint32(1<<32 - 1))},
		"memreg=frwr,device=soft,crc":           {MemReg: reg.FRMR, DeviceName: "soft", CRC: true},
		"readahead=0,writebehind=8589934592":    {ReadAhead: -1, WriteBehind: 8 << 30},
		"readahead=0,readahead=65536":           {ReadAhead: 65536},
		"credits=1,inline=8192,noresvport":      {Credits: 1, Inline: 8192, ReservedPort: ReservedPortNever},
		`comment="a,b",x-systemd.after="a,sec"`: {},
		"rszie=1,frobnicate,sloppy":             {},

		"ro,soft,crc,proto=tcp6,port=1,rw,hard,nocrc,rdma,port=2": {Proto: RDMA, Port: 2},
		"vers=4.0,udp,lock,sec=krb5,nfsvers=3,tcp,nolock,sec=sys": {
			Version: nfs.Version3, Proto: TCP, Security: SecuritySys, FUSE: FUSEOptions{Locking: LockingLocal},
		},

		"vers=3,v4":             {Version: nfs.Version4},
		"v4.1":                  {Version: nfs.Version41},
		"v4.1,nfsvers=4.2":      {Version: nfs.Version42},
		"vers=4,minorversion=1": {Version: nfs.Version41},
		"minorversion=1,vers=4": {Version: nfs.Version41},
		"vers=4.2,v3":           {Version: nfs.Version3},
	} {
		got, err := ParseOptions(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
		require.NoError(t, got.validate(), text)
	}
}

func TestBadOptionIsNamedWithTheReason(t *testing.T) {
	for text, want := range map[string]string{
		"vers=4.0":                   `option "vers=4.0": not supported: NFS version 4.0 is not spoken`,
		"vers=4.3":                   "only NFS versions 3, 4.1 and 4.2",
		"minorversion=0,vers=4":      "not 4.0",
		"vers=3,minorversion=1":      "no minor versions",
		"vers=3,v2":                  `"v2": not supported`,
		"sec=krb5":                   `"sec=krb5": not supported: there is no Kerberos`,
		"sec=sys:krb5p":              "no Kerberos",
		"sloppy,sec=krb5i":           "no Kerberos",
		"sloppy,xprtsec=tls":         `"xprtsec=tls": not supported: there is no TLS`,
		"sloppy,xprtsce=mtls":        "did you mean xprtsec?",
		"sloppy,SEC=krb5":            "did you mean sec?",
		"sloppy,lock,vers=3":         "use vers=4",
		"sloppy,port=x":              "must be a whole number",
		"v3,nolock,lock":             `"lock": not supported with version 3`,
		"local_lock=some":            "must be written local_lock=all or",
		`context="u:r:t:s0:c1,c2"`:   "SELinux",
		`comment="a,sec=krb5`:        "quotation mark",
		"X-mount.subdir=a":           "not supported",
		"rszie=4096":                 `option "rszie=4096": no such option; did you mean rsize?`,
		"frobnicate":                 "no such option; 'nfsrdma-mount manual'",
		"=3":                         "no such option",
		"port":                       "must be written port=N",
		"port=":                      "must be written port=N",
		"ro=1":                       "must be written ro",
		"remount=1":                  "not supported",
		"proto=sctp":                 "must be written proto=rdma or proto=rdma6 or proto=tcp or proto=tcp6",
		"port=65536":                 "from 0 to 65535",
		"timeo=0":                    "from 1 to",
		"timeo=99999999999999999999": "from 1 to",
		"retrans=-1":                 "from 0 to",
		"readahead=100":              "from 4096 to 1099511627776, or 0 for none",
		"writebehind=0":              "from 4096 to",
		"rsize=1M":                   "whole number",
		"actimeo=soon":               "whole number",
		"nconnect=65":                "from 1 to 64",
		"inline=1500":                "multiple of 1024",
		"addr=a/b":                   "neither a host name",
		"memreg=allphysical":         "memory",
		"\x1b[2J":                    `"\x1b[2J"`,
	} {
		_, err := ParseOptions(text)
		requireFailure(t, err, StageOption, want)
	}
}

func TestEveryOptionOfLinuxHasAVerdict(t *testing.T) {
	const names = `ac noac acdirmax acdirmin acl noacl acregmax acregmin actimeo addr alignwrite bg bsize clientaddr cto
		nocto fg fsc nofsc hard intr nointr local_lock lock nolock lookupcache max_connect migration nomigration
		minorversion mountaddr mounthost mountport mountproto mountvers namlen nconnect nfsvers port posix proto rdirplus
		nordirplus rdma resvport noresvport retrans retry rsize sec sharecache nosharecache sloppy soft softerr softreval
		nosoftreval tcp timeo trunkdiscovery notrunkdiscovery udp v2 v3 v4 vers write wsize xprtsec
		async atime noatime auto noauto context fscontext defcontext rootcontext defaults dev nodev diratime nodiratime
		dirsync exec noexec group iversion noiversion mand nomand _netdev nofail relatime norelatime strictatime
		nostrictatime lazytime nolazytime suid nosuid silent loud owner remount ro rw sync user nouser users nosymfollow`
	for name := range strings.FieldsSeq(names) {
		assert.Equal(t, name, nearestName(name))
	}
}

func TestNoRuleHidesAnother(t *testing.T) {
	for i := range rules {
		for form := range strings.FieldsSeq(rules[i].forms) {
			assert.Same(t, &rules[i], findRule(form), form)
		}
	}
}

func TestParsedOptionsAreAlwaysValid(t *testing.T) {
	var names []string
	for _, r := range rules {
		for form := range strings.FieldsSeq(r.forms) {
			name, _, _ := strings.Cut(form, "=")
			names = append(names, form, name+"=")
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.OneOf(rapid.Just(""), rapid.StringMatching(`-?[0-9]{1,11}`), rapid.String())
		o, err := ParseOptions(rapid.SampledFrom(names).Draw(t, "name") + value.Draw(t, "value"))
		if err != nil {
			requireFailure(t, err, StageOption)
		}
		require.NoError(t, o.validate())
	})
}

func TestOptionsSetInGoAreChecked(t *testing.T) {
	for want, o := range map[string]Options{
		"Port=70000": {Port: 70000}, "MountPort=-1": {MountPort: -1}, "Connections=65": {Connections: 65},
		"Retransmits=-1": {Retransmits: new(-1)}, "ReadSize=-1": {ReadSize: -1}, "WriteSize=-1": {WriteSize: -1},
		"Credits=-1": {Credits: -1}, "Inline=100": {Inline: 100}, "ReservedPort=3": {ReservedPort: 3},
		"Proto=udp": {Proto: "udp"}, "Security=krb5": {Security: "krb5"}, "Timeout=-1s": {Timeout: -time.Second},
		"MemReg=9": {MemReg: 9}, "Version=4.0": {Version: "4.0"},
	} {
		s := newSite(t)
		_, err := s.mount("server:/export", o)
		requireFailure(t, err, StageOption, want)
		_, err = s.env.dial(t.Context(), "server", nfsNull, &o)
		requireFailure(t, err, StageOption, want)
	}
}

func TestTransferSizesAreRoundedAsOnLinux(t *testing.T) {
	for size, want := range map[int]int{0: 0, 1: 4096, 1024: 1024, 5000: 4096, 1 << 20: 1 << 20, 1 << 30: 1 << 20} {
		assert.Equal(t, want, transferSize(size))
	}
}

func TestManualListsEveryOption(t *testing.T) {
	const manual, marker = "docs/options.md", "-update -->\n"
	var tables strings.Builder
	for v, heading := range [...][2]string{
		honoured: {"Honoured", "Effect"},
		harmless: {"Accepted as harmless", "Why they have no effect"},
		refused:  {"Refused", "Reason"},
	} {
		fmt.Fprintf(&tables, "\n### %s\n\n| Options | %s |\n|---|---|\n", heading[0], heading[1])
		for _, r := range rules {
			if r.verdict == verdict(v) {
				fmt.Fprintf(&tables, "| `%s` | %s |\n", strings.ReplaceAll(r.forms, " ", "`, `"), r.note)
			}
		}
	}
	text, err := os.ReadFile(manual)
	require.NoError(t, err)
	prose, got, found := strings.Cut(string(text), marker)
	require.True(t, found)
	if *update {
		require.NoError(t, os.WriteFile(manual, []byte(prose+marker+tables.String()), 0o644))
		return
	}
	assert.Equal(t, tables.String(), got, "run this test with -update")
}

func TestFileSystemOptionsAreReadAndCanBeUndone(t *testing.T) {
	const all = "allow_other,suid,dev,noexec,nocto,noac,lookupcache=pos,logfile=/a b"
	for text, want := range map[string]FUSEOptions{
		"defaults":         {},
		"lookupcache=none": {LookupCache: LookupNone},
		all: {
			AllowOther: true, Suid: true, Dev: true, NoExec: true, NoCloseToOpen: true, NoAttributeCache: true,
			LookupCache: LookupPositive, LogFile: "/a b",
		},
		all + ",nosuid,nodev,exec,cto,ac,lookupcache=all": {AllowOther: true, LogFile: "/a b"},
	} {
		got, err := ParseOptions(text)
		require.NoError(t, err, text)
		assert.Equal(t, Options{FUSE: want}, got, text)
	}
}

func TestCacheTimesAreThoseOfLinux(t *testing.T) {
	for text, seconds := range map[string][4]int{
		"":                     {3, 60, 30, 60},
		"actimeo=0":            {},
		"noac,actimeo=9":       {},
		"actimeo=9,acregmin=1": {1, 9, 9, 9},
		"acregmin=1,actimeo=9": {9, 9, 9, 9},
		"acregmax=2,acdirmax=5,acdirmin=4294967295": {2, 2, 5, 5},
	} {
		o, err := ParseOptions(text)
		require.NoError(t, err, text)
		fileMin, fileMax, dirMin, dirMax := o.FUSE.CacheTimes()
		for i, got := range []time.Duration{fileMin, fileMax, dirMin, dirMax} {
			assert.Equal(t, time.Duration(seconds[i])*time.Second, got, text)
		}
	}
}

func TestSyncMakesAWriteStableBeforeItReturns(t *testing.T) {
	for options, want := range map[string]string{"sync": "data", "sync,async": ""} {
		s := newSite(t)
		file, err := s.mustMount("server:/export", options).Create(t.Context(), "file")
		require.NoError(t, err)
		_, err = file.WriteString("data")
		require.NoError(t, err)
		s.server.Reboot()
		got, err := fs.ReadFile(s.mustMount("server:/export", "").FS(), "file")
		require.NoError(t, err)
		assert.Equal(t, want, string(got), options)
		require.NoError(t, file.Close())
	}
}
