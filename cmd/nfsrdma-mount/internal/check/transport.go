package check

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/verbs"
)

// This file has the checks of RPC-over-RDMA.

var (
	evenSizes = []int{4, 1024, 4096, 8196}
	oddSizes  = []int{1, 2, 3, 1023, 4097, 8194}
)

// headroom is enough for a reply without its data.
const headroom = 1024

// checkSending writes data of each size with one call of the shape, and reads it back inline.
func checkSending(s shape, sizes ...int) func(*trial) {
	return func(t *trial) {
		f := t.create(t.newName())
		for _, size := range sizes {
			data := noise(size)
			t.put(f, data, t.maxTransfer(), s)
			t.get(f, data, t.piece(), shape{})
		}
	}
}

// checkFetching writes a file inline, and reads each size of it with one call of the shape.
func checkFetching(shapeFor func(size int) shape, sizes ...int) func(*trial) {
	return func(t *trial) {
		f, data := t.fileOf(slices.Max(sizes))
		for _, size := range sizes {
			size = min(size, len(data))
			t.get(f, data[:size], size, shapeFor(size))
		}
	}
}

func byWriteChunk(segments int) func(int) shape {
	return func(size int) shape { return shape{write: room{size, segments}} }
}

func byReplyChunk(segments int) func(int) shape {
	return func(size int) shape { return shape{whole: room{size + headroom, segments}} }
}

// relyingOn is for a check that needs more than the shapes of its calls show.
func relyingOn(subject string, run func(*trial)) func(*trial) {
	return func(t *trial) {
		t.use(subject)
		run(t)
	}
}

func checkSixteenSegments(t *trial) {
	for _, subject := range []string{splitRead, splitLong, splitWrite, splitReply} {
		t.use(subject)
	}
	checkSending(shape{read: 16}, 8192)(t)
	checkSending(shape{long: 16}, 8192)(t)
	checkFetching(byWriteChunk(16), 8192)(t)
	checkFetching(byReplyChunk(16), 8192)(t)
}

func checkOddWriteChunk(t *trial) {
	f, data := t.fileOf(slices.Max(oddSizes))
	for _, size := range oddSizes {
		size = min(size, len(data))
		got, _ := t.read(f, 0, size, shape{write: room{size + 8, 1}})
		k, n := t.main.last, len(got)
		expect(len(k.placed) == n, "the Write chunk for %d bytes comes back with the length %d", n, len(k.placed))
		expect(!slices.Contains(k.seen.sink[n:][:xdr.Pad(n)], 0), "the pad of %d bytes is written into the Write chunk", n)
		t.get(f, data[:size], size, shape{write: room{size, 1}})
	}
}

func checkShortWriteChunk(t *trial) {
	t.use(splitWrite)
	f, data := t.fileOf(400)
	s := shape{write: room{1024, 4}}
	got, _ := t.read(f, 0, s.write.size, s)
	expectBytes("READ", got, data[:max(min(len(got), len(data)), 1)])
	got, _ = t.read(f, len(data), s.write.size, s)
	expectBytes("a READ at the end", got, nil)
}

// checkUnusedWriteChunk reads a directory, which must fail.
func checkUnusedWriteChunk(t *trial) {
	t.use("READ")
	t.main.last = nil
	o := attempt(func() { t.read(file{handle: t.dir.Bytes()}, 0, 1024, shape{write: room{1024, 1}}) })
	k := t.main.last
	if o.verdict == NotTried || o.verdict == Wrong && (t.main.link == nil || k.write.size == 0) {
		panic(o)
	}
	if o.verdict == OK {
		stop(NotTried, "the server lets a directory be read")
	}
	expect(len(k.placed) == 0, "the Write chunk of a READ that failed comes back with %d bytes", len(k.placed))
}

func checkSpareReplyChunk(t *trial) {
	k := t.main.newCall(0, shape{whole: room{8192, 1}})
	t.main.send("NULL", k).end()
	if h := k.seen.header; h.Proc == rpcrdma.ProcMsg {
		expect(len(h.Reply) == len(k.seen.offered.Reply) && h.Reply.Length() == 0, "an inline reply does not return the Reply chunk unused")
	}
}

func checkListingByReplyChunk(t *trial) { t.list(8192, true, shape{whole: room{8192 + headroom, 1}}) }

// nearThreshold returns sizes of data that fill a Send, which has overhead bytes besides, to the brim or nearly.
func (t *trial) nearThreshold(threshold, overhead int) []int {
	full := threshold - overhead
	if full+4 > t.maxTransfer() {
		stop(NotTried, "one READ or WRITE is too small to reach the threshold of %d", threshold)
	}
	return []int{full - 4, full - 3, full - 1, full}
}

func checkFullCall(t *trial) {
	f, data := t.fileOf(4)
	for _, size := range t.nearThreshold(t.main.rdma().send, t.main.last.seen.sent-len(data)) {
		data := noise(size)
		t.put(f, data, size, shape{})
		t.get(f, data, t.piece(), shape{})
	}
}

func checkFullReply(t *trial) {
	threshold := t.main.rdma().receive
	f, data := t.fileOf(threshold)
	t.get(f, data[:4], 4, shape{})
	sizes := t.nearThreshold(threshold, t.main.last.seen.received-4)
	for _, size := range sizes {
		t.get(f, data[:size], size, shape{})
	}
	for _, size := range append(sizes, slices.Max(sizes)+1, slices.Max(sizes)+4) {
		t.get(f, data[:size], size, byReplyChunk(1)(size))
	}
}

func checkLargest(t *trial) {
	t.use(oddRead)
	t.use(oddWrite)
	f := t.create(t.newName())
	for _, size := range []int{t.maxTransfer() - 1, t.maxTransfer()} {
		data := noise(size)
		t.put(f, data, size, shape{read: 1})
		t.get(f, data, size, byWriteChunk(1)(size))
	}
}

func checkGrant(t *trial) {
	checkNull(t)
	expect(t.main.last.seen.header.Credits > 0, "the server grants 0 credits")
}

func checkCredits(t *trial) {
	const rounds, usual = 3, 128
	c := t.main
	asked := c.reconnect(func(o *offer) { o.credits = min(cmp.Or(t.options.Credits, usual), usual) }).offer.credits
	grant := 1
	for range 1 + rounds {
		calls := make([]*call, grant)
		for i := range calls {
			calls[i] = c.newCall(0, shape{})
			calls[i].xid = calls[0].xid + uint32(i)
		}
		c.exchange("as many calls as were granted", calls...)
		grant = asked
		for _, k := range calls {
			grant = max(int(min(uint32(grant), k.seen.header.Credits)), 1)
		}
	}
}

func checkPrivateData(t *trial) {
	l := t.main.rdma()
	if !l.announced {
		stop(NotOffered, "the server sends none, so the inline thresholds are 1024 bytes")
	}
	expect(bytes.Contains(l.qp.Peer().PrivateData, l.theirs.Append(nil)), "reserved bits are set")
}

// checkSmallReceives expects a reply of 2 KiB to come by Reply chunk, once the client has announced no room for it.
func checkSmallReceives(silent bool) func(*trial) {
	return func(t *trial) {
		f, data := t.fileOf(2048)
		t.main.reconnect(func(o *offer) { o.SendSize, o.ReceiveSize, o.silent = rpcrdma.MinInline, rpcrdma.MinInline, silent })
		t.get(f, data, len(data), byReplyChunk(1)(len(data)))
	}
}

// checkUninvited comes before the checks of chunks, since all of them would fail with it. So it judges nothing else.
func checkUninvited(t *trial) {
	k := t.main.newCall(0, shape{whole: room{8192, 1}})
	t.use("NULL")
	err := t.main.tracedExchange(k)
	expect(k.seen.invalidated == nil, "the server uses Send With Invalidate, although the client did not set R")
	if err != nil {
		stop(NotTried, "%v", err)
	}
}

// invite sets R, and returns calls with one key each whose replies invalidated a key.
func (t *trial) invite() (l *rdmaLink, invalidating []*call) {
	device := t.device.Attributes()
	if !device.RemoteInvalidation && !t.options.RemoteInvalidation {
		stop(NotTried, "on %s it needs -o reminv", device.Name)
	}
	f, data := t.fileOf(1024)
	l = t.main.reconnect(func(o *offer) { o.RemoteInvalidation = true })
	t.put(f, data, len(data), shape{read: 1})
	written := t.main.last
	t.get(f, data, len(data), byWriteChunk(1)(len(data)))
	invalidating = slices.DeleteFunc([]*call{written, t.main.last}, func(k *call) bool { return k.seen.invalidated == nil })
	if len(invalidating) == 0 {
		stop(NotOffered, "the server does not use Send With Invalidate")
	}
	return l, invalidating
}

func checkInvalidation(t *trial) {
	_, calls := t.invite()
	for _, k := range calls {
		segments := slices.Concat(k.seen.offered.Writes...)
		for _, r := range k.seen.offered.Reads {
			segments = append(segments, r.Segment)
		}
		own := slices.ContainsFunc(segments, func(s rpcrdma.Segment) bool { return verbs.Key(s.Handle) == *k.seen.invalidated })
		expect(own, "a reply invalidates a key that is not of its call")
	}
}

func checkInvalidationAnnounced(t *trial) {
	t.use(invalidation)
	l, _ := t.invite()
	expect(l.theirs.RemoteInvalidation, "the server uses Send With Invalidate, although its own private data does not set R")
}
