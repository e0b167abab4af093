package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

const (
	kib, mib, gib = 1 << 10, 1 << 20, 1 << 30

	// fileSize is the working set, which is well over any processor cache. The guest has less memory and time.
	fileSize, guestFileSize = 256 * mib, 16 * mib
)

func (c contender) withGoal(goal float64) contender {
	c.goal = goal
	return c
}

func (c contender) named(name string) contender {
	c.name = name
	return c
}

func (t *testbed) comparisons() []comparison {
	return slices.Concat(t.transfers(), t.severalAddresses(), t.trees(), t.mounts(), t.guestTransfers(), t.guestTrees(),
		t.version4())
}

func compare(title string, g *gauge, contenders ...contender) comparison {
	return comparison{title, g, contenders}
}

var (
	largeReads  = workload.Work{Kind: workload.Read, Block: mib, Depth: 8}
	largeWrites = workload.Work{Kind: workload.Write, Block: mib, Depth: 8}
)

func (t *testbed) transfers() (all []comparison) {
	add := func(title string, contenders ...contender) { all = append(all, compare(title, nil, contenders...)) }
	getattr := func(depth int) workload.Work { return workload.Work{Kind: workload.Getattr, Depth: depth} }

	for _, w := range []workload.Work{largeReads, largeWrites} {
		add(fmt.Sprintf("1 MiB %ss, 8 in flight", w.Kind), t.ours(w, fileSize, ""),
			t.libnfs(w).withGoal(1.1), t.rawTCP(w).withGoal(0.75),
			t.ours(w, fileSize, "proto=tcp"), t.ours(w, fileSize, "memreg=register"))
	}
	delivered := largeReads
	delivered.Kind = "deliver"
	all = append(all, compare("processor time for 1 MiB reads", cpuPerGiB, t.ours(largeReads, fileSize, ""),
		t.libnfs(delivered).named("libnfs, delivering").withGoal(1/1.1), t.ours(largeReads, fileSize, "proto=tcp")))
	for _, kind := range []workload.Kind{workload.Download, workload.Upload} {
		w := workload.Work{Kind: kind, Depth: 1}
		add(fmt.Sprintf("io.Copy of 1 GiB, %s", kind),
			t.ours(w, gib, ""), t.goNFSClient(w, gib).withGoal(5), t.ours(w, gib, "proto=tcp"))
	}
	loneLibnfs, loneTCP := seriesOf(t.libnfs(getattr(1))), seriesOf(t.ours(getattr(1), mib, "proto=tcp"))
	add("GETATTR, 1 in flight", t.ours(getattr(1), mib, ""),
		loneLibnfs.step("").withGoal(1), t.goNFSClient(getattr(1), mib), loneTCP.step(""))
	add("GETATTR, 1 in flight, proto=tcp", loneTCP.step(""), loneLibnfs.step("").withGoal(1))
	add("GETATTR, 32 in flight",
		t.ours(getattr(32), mib, ""), t.libnfs(getattr(32)).withGoal(1.5), t.ours(getattr(32), mib, "proto=tcp"))
	// There are fewer credits than callers in either run, so both keep the same number of calls in flight.
	add("GETATTR, goroutines waiting for 8 credits",
		t.ours(getattr(1000), mib, "credits=8").named("1,000 goroutines"),
		t.ours(getattr(10), mib, "credits=8").named("10 goroutines").withGoal(0.8))

	add("1 MiB reads on the in-process link", inProcess(largeReads), plainCopy(largeReads).withGoal(0.75))
	return all
}

const loopback = "go-fuse's loopback"

// trees compares the command and the library on trees of small files.
func (t *testbed) trees() []comparison {
	ours, delayed := t.ourCopy("nfsrdma", t.options("")), t.ourCopy("1 ms added", t.delayedOptions())
	gnu := t.onMount(loopback, t.loopbackMount, copySteps)
	cached := func(title string, s *series) comparison {
		return compare(title, elapsed, s.step(withCache).named(withCache), s.step(withoutCache).named(withoutCache))
	}
	return []comparison{
		compare("tree: cp -a "+copyTo, elapsed, ours.step(copyTo), gnu.step(copyTo).withGoal(3)),
		compare("tree: cp -a "+copyFrom, elapsed, ours.step(copyFrom), gnu.step(copyFrom)),
		cached("tree: WalkDir and ReadFile", t.walks(largeTree, t.options(""))),
		compare("modelled: cp -a "+copyTo, elapsed, delayed.step(copyTo), ours.step(copyTo).named("no delay")),
		compare("modelled: cp -a "+copyFrom, elapsed, delayed.step(copyFrom), ours.step(copyFrom).named("no delay")),
		// One call at a time, the large tree would take a minute a round.
		cached("modelled: WalkDir and ReadFile of src/encoding, 1 ms added", t.walks(smallTree, t.delayedOptions())),
	}
}

func (t *testbed) mounts() (all []comparison) {
	ours, peer := t.sequential("nfsrdma", t.ourMount("")), t.sequential(loopback, t.loopbackMount)
	all = append(all,
		compare("mount: sequential read", nil, ours.step("read"), peer.step("read").withGoal(0.85)),
		compare("mount: sequential write", nil, ours.step("write"), peer.step("write").withGoal(0.55)))

	ours, peer = t.onMount("nfsrdma", t.ourMount(""), mountSteps), t.onMount(loopback, t.loopbackMount, mountSteps)
	shared := t.onMount("allow_other", t.ourMount("allow_other"), mountSteps)
	for _, s := range mountSteps {
		goal := 0.55
		if s.name == listStep {
			goal = 0
		}
		// All three take turns in the first of these comparisons, and the others show figures of the same rounds.
		all = append(all,
			compare("mount: "+s.name, elapsed, ours.step(s.name), peer.step(s.name).withGoal(goal), shared.step(s.name)),
			compare("mount: "+s.name+" with allow_other", elapsed,
				shared.step(s.name), ours.step(s.name).named("without").withGoal(0.8)))
	}
	return append(all,
		compare("load: processor time for a small write, 18,000 files open", cpuPerCall,
			t.smallWrites(18000), t.smallWrites(200).withGoal(1/1.3)),
		compare("load: a mount's memory under 128 writers", resident, t.busyWriters(), memoryTarget(200e6).withGoal(1)))
}

const kernel = "the kernel's client"

func (t *testbed) guestTrees() (all []comparison) {
	ours, peer := t.onGuestMount("nfsrdma", "", guestCopySteps), t.onGuestMount(kernel, kernelMount, copySteps)
	all = append(all,
		compare("rxe0: tree: cp -a "+copyTo, elapsed, ours.step(copyTo), peer.step(copyTo).withGoal(1)),
		compare("rxe0: tree: cp -a "+copyFrom, elapsed, ours.step(copyFrom), peer.step(copyFrom)))

	peer = t.onGuestMount(kernel, kernelMount, mountSteps)
	for _, option := range []string{"", ",allow_other"} {
		ours, with := t.onGuestMount("nfsrdma", ourMount+option, mountSteps), strings.Replace(option, ",", " with ", 1)
		for _, s := range mountSteps {
			all = append(all,
				compare("rxe0: calls for "+s.name+with, callCount, ours.step(s.name), peer.step(s.name).withGoal(1)))
		}
	}
	return all
}

func (t *testbed) guestTransfers() (all []comparison) {
	add := func(title string, contenders ...contender) { all = append(all, compare(title, nil, contenders...)) }
	for _, w := range []workload.Work{largeReads, largeWrites} {
		add(fmt.Sprintf("rxe0: 1 MiB %ss, 8 in flight", w.Kind),
			t.inGuest(w, "frmr"), t.kernelClient(w, "3").withGoal(1), t.inGuest(w, "register"))
	}
	random := workload.Work{Kind: workload.RandomRead, Block: 4 * kib, Depth: 1}
	add("rxe0: 4 KiB random reads, 1 in flight",
		t.inGuest(random, "frmr"), t.kernelClient(random, "3").withGoal(0.8), t.inGuest(random, "register"))
	add("rxe0: 4 KiB random reads with reminv, 1 in flight",
		t.inGuest(random, "frmr,reminv"), t.kernelClient(random, "3").withGoal(0.9), t.inGuest(random, "frmr"))
	for block := 16 * kib; block <= mib; block *= 4 {
		w := workload.Work{Kind: workload.Read, Block: block, Depth: 1}
		add(fmt.Sprintf("rxe0: modes at %d KiB reads, 1 in flight", block/kib), t.inGuest(w, "frmr"), t.inGuest(w, "register"))
	}
	return all
}

// version4 compares version 4.2 with version 3, and with the kernel's client of that version.
func (t *testbed) version4() (all []comparison) {
	const version, option = "4.2", "vers=4.2"
	for _, w := range []workload.Work{largeReads, largeWrites} {
		all = append(all,
			compare(fmt.Sprintf("4.2: 1 MiB %ss, 8 in flight", w.Kind), nil,
				t.ours(w, fileSize, option), t.ours(w, fileSize, "vers=3").withGoal(0.95)),
			compare(fmt.Sprintf("rxe0: 4.2: 1 MiB %ss, 8 in flight", w.Kind), nil,
				t.inGuest(w, "frmr,"+option), t.kernelClient(w, version).withGoal(1)))
	}
	steps := slices.Clone(guestCopySteps)
	for i := range steps {
		steps[i].command += "," + option
	}
	kernelMount := strings.Replace(kernelMount, "vers=3", option, 1)
	ours, peer := t.onGuestMount("nfsrdma", "", steps), t.onGuestMount(kernel, kernelMount, copySteps)
	all = append(all,
		compare("rxe0: 4.2: calls for cp -a "+copyTo, callCount, ours.step(copyTo), peer.step(copyTo)),
		compare("rxe0: 4.2: calls for cp -a "+copyFrom, callCount, ours.step(copyFrom), peer.step(copyFrom).withGoal(2)))

	ours, peer = t.onGuestMount("nfsrdma", ourMount+","+option, mountSteps), t.onGuestMount(kernel, kernelMount, mountSteps)
	for _, s := range mountSteps {
		all = append(all, compare("rxe0: 4.2: calls for "+s.name, callCount, ours.step(s.name), peer.step(s.name)))
	}
	return all
}
