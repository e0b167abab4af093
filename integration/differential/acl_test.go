//go:build guest

package differential

import (
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// An ACL is written as for setfacl, but with an octal digit for the rights: "u::7,g::5,g:3000:7,m::7,o::0".
// Its extended attribute is a version, and then a tag, the rights and an ID for each entry.

const (
	nfs4ACLName = "system.nfs4_acl"
	aclPrefix   = "system.posix_acl_"
	aclVersion  = 2
	noID        = 1<<32 - 1
)

// The tag of a named user or group is twice that of the owner or the owning group.
var (
	aclTags    = map[string]uint16{"u": 1, "g": 4, "m": 16, "o": 32}
	aclLetters = map[uint16]string{1: "u", 2: "u", 4: "g", 8: "g", 16: "m", 32: "o"}
)

func encodeACL(text string) []byte {
	le := binary.LittleEndian
	value := le.AppendUint32(nil, aclVersion)
	for entry := range strings.SplitSeq(text, ",") {
		fields := operands(strings.Split(entry, ":"))
		tag, id := aclTags[fields[0]], uint32(noID)
		if fields[1] != "" {
			tag, id = 2*tag, uint32(fields.number(1))
		}
		value = le.AppendUint32(le.AppendUint16(le.AppendUint16(value, tag), uint16(fields.mode(2))), id)
	}
	return value
}

func readACL(name, kind string) string {
	le, value := binary.LittleEndian, make([]byte, 1024)
	n, err := unix.Getxattr(name, aclPrefix+kind, value)
	var entries []string
	for i := 4; i+8 <= n; i += 8 {
		who := ""
		if id := le.Uint32(value[i+4:]); id != noID {
			who = fmt.Sprint(id)
		}
		tag, rights := le.Uint16(value[i:]), le.Uint16(value[i+2:])
		entries = append(entries, fmt.Sprintf("%s:%s:%o", aclLetters[tag], who, rights))
	}
	return outcome(strings.Join(entries, ","), err)
}
