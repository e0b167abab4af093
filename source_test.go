package nfsrdma

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/nfsrdma/nfsrdma/internal/wire/location"
)

func TestSourcesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]Source{
		"server:/export":             {Host: "server", Path: "/export"},
		"nas-1.example.:/export/a/":  {Host: "nas-1.example.", Path: "/export/a/"},
		"10.0.0.1:export/a:b":        {Host: "10.0.0.1", Path: "/export/a:b"},
		"server:":                    {Host: "server", Path: "/"},
		"server:/a%20b?c#d":          {Host: "server", Path: "/a%20b?c#d"},
		"[::1]:/export":              {Host: "::1", Path: "/export"},
		"[fe80::1%eth0]:export":      {Host: "fe80::1%eth0", Path: "/export"},
		"nfs://server":               {Host: "server", Path: "/"},
		"NFS://server/a%20b+c/":      {Host: "server", Path: "/a b+c/"},
		"nfs://server:/export":       {Host: "server", Path: "/export"},
		"nfs://[::1]:2050/export":    {Host: "::1", Path: "/export", Options: "port=2050"},
		"nfs://[fe80::1%25eth0]/a":   {Host: "fe80::1%eth0", Path: "/a"},
		"nfs://[fe80::1%eth0]/a":     {Host: "fe80::1%eth0", Path: "/a"},
		"nfs://server/a?":            {Host: "server", Path: "/a"},
		"nfs://server/a?proto=tcp&&": {Host: "server", Path: "/a", Options: "proto=tcp"},
		"nfs://server/a?version=3&nfsport=1&mountport=2&uid=3&readahead=4&readonly": {
			Host: "server", Path: "/a", Options: "vers=3,port=1,mountport=2,uid=3,ro",
		},
	} {
		got, err := ParseSource(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
		assert.True(t, location.IsRemote(text), text)
	}
}

func TestLocalPathsAreNotRemote(t *testing.T) {
	for _, arg := range []string{"", "file", "/a:b", "./a:b", "dir/a:b", ":a"} {
		assert.False(t, location.IsRemote(arg), arg)
	}
}

func TestBadSourceSaysHowToWriteOne(t *testing.T) {
	for text, want := range map[string]string{
		"":                     "no server",
		"/export":              "no server",
		"server":               "no server",
		":/export":             "no server",
		"nfs:///export":        "no server",
		"fe80::1:/export":      "brackets",
		"nfs://fe80::1/export": "",
		"[::1:/export":         `"]:"`,
		"server:2049:/export":  "port=",
		"server:2049/x\x00":    "NUL",
		"me@server:/export":    "no user name",
		"nfs://me@server/a":    "no user name",
		"a,b:/export":          "neither a host name",
		"a\nb:/export":         "neither a host name",
		"nfs://server/a#b":     "%23",
		"nfs://server/a%zz":    "escape",
		"nfs://server/a%00":    "NUL",
		"nfs://server:x/a":     "port",
	} {
		_, err := ParseSource(text)
		requireFailure(t, err, StageSource, want, "SERVER:/PATH")
	}
}

func TestURLOptionsAreChecked(t *testing.T) {
	for text, want := range map[string]string{
		"nfs://server:99999/a":       "port=99999",
		"nfs://server/a?version=2":   "only NFS versions 3",
		"nfs://server/a?sec=krb5p":   "Kerberos",
		"nfs://server/a?mountprot=1": "did you mean",
	} {
		_, err := ParseSource(text)
		requireFailure(t, err, StageOption, want)
	}
}

func TestSourceSurvivesPrinting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Source{
			Host:    rapid.SampledFrom([]string{"server", "nfs", "10.0.0.1", "::1", "fe80::1%eth0"}).Draw(t, "host"),
			Path:    rapid.StringMatching(`/{1,2}[^\x00]*`).Draw(t, "path"),
			Options: rapid.SampledFrom([]string{"", "port=1,ro", `comment="a,b&c d"`}).Draw(t, "options"),
		}
		got, err := ParseSource(want.String())
		require.NoError(t, err)
		assert.Equal(t, want, got)
	})
}
