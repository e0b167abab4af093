// Package tracetext writes an [rpc.Trace] as a line of text, which docs/tracing.md describes. It is the only part of
// tracing that knows NFS.
//
// A line holds numbers, names from this package's tables, and quoted errors. Nothing of a call's arguments or results
// is copied to it.
package tracetext

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// Append appends the line of t, with its newline. It leaves out the fields that t does not have.
func Append(b []byte, t *rpc.Trace) []byte {
	b = t.Start.UTC().AppendFormat(b, "2006-01-02T15:04:05.000000Z")
	b = fmt.Appendf(b, " xid=0x%08x ", t.XID)
	b = AppendSummary(b, t)
	if t.CreditsGranted > 0 || t.CreditsAsked > 0 && len(t.Reply) > 0 {
		b = fmt.Appendf(b, " credits=%d/%d", t.CreditsAsked, t.CreditsGranted)
	} else if t.CreditsAsked > 0 {
		b = fmt.Appendf(b, " credits=%d/-", t.CreditsAsked)
	}
	b = fmt.Appendf(b, " resends=%d", max(t.Sends-1, 0))
	if t.OnWire > 0 {
		b = appendDuration(b, " wire=", t.OnWire)
	}
	b = appendDuration(b, " total=", t.Total)
	if t.Path.Server != "" {
		b = appendText(fmt.Appendf(b, " conn=%d", t.Connection), " peer=", t.Path.Server)
	}
	if t.Path.Local.IsValid() {
		b = appendText(b, " local=", t.Path.Local.String())
	}
	if t.Device != "" {
		b = appendText(b, " device=", t.Device)
	}
	if t.Lost != nil {
		b = appendText(b, " lost=", t.Lost.Error())
	}
	if t.Err != nil {
		b = appendText(b, " error=", t.Err.Error())
	}
	return append(b, '\n')
}

// AppendSummary appends the middle of the line: the procedure, its status, and how its data moved.
func AppendSummary(b []byte, t *rpc.Trace) []byte {
	p := programOf(t)
	b = fmt.Appendf(b, "proc=%s.%s", p.name, nameOf(p.procedures, t.Procedure.Number))
	if t.Callback {
		b = append(b, " callback=true"...)
	}
	if p.operations != nil && t.Procedure.Number != 0 {
		b = append(append(b, " ops="...), strings.Join(p.operations(t), ",")...)
	}
	b = append(append(b, " status="...), p.status(t)...)
	if n := t.PayloadLen + t.SinkLen; n > 0 {
		b = fmt.Appendf(b, " bytes=%d", n)
	}
	return appendSegments(b, t)
}

// appendSegments appends a field for each chunk. Those of an earlier send are named as in "send1.read".
func appendSegments(b []byte, t *rpc.Trace) []byte {
	var last rpc.Segment
	for _, s := range t.Segments {
		prefix := ""
		if s.Send > 0 && s.Send < t.Sends {
			prefix = "send" + strconv.Itoa(s.Send) + "."
		}
		switch {
		case s.Send == last.Send && s.Chunk == last.Chunk && s.Position == last.Position:
			b = append(b, ',')
		case s.Chunk == rpc.ReadChunk:
			b = fmt.Appendf(b, " %sposition=%d %[1]sread=", prefix, s.Position)
		default:
			b = fmt.Appendf(b, " %s%s=", prefix, s.Chunk)
		}
		if b = fmt.Appendf(b, "0x%08x:%d", s.Key, s.Length); s.Chunk != rpc.ReadChunk {
			b = fmt.Appendf(b, "/%d", s.Written)
		}
		if s.Invalidation != "" {
			b = fmt.Appendf(b, ":%s", s.Invalidation)
		}
		last = s
	}
	return b
}

// appendDuration always uses one unit, so that lines can be sorted and summed.
func appendDuration(b []byte, key string, d time.Duration) []byte {
	return fmt.Appendf(b, "%s%.3fms", key, float64(d)/float64(time.Millisecond))
}

// appendText quotes text unless it is one plain word, so that it can neither make a field or a line nor control a terminal.
func appendText(b []byte, key, text string) []byte {
	b = append(b, key...)
	if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"=\`, r) }) {
		return strconv.AppendQuoteToASCII(b, text)
	}
	return append(b, text...)
}
