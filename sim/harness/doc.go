// Package harness gives a test a connected NFS/RDMA client, a simulated adapter and a server, makes them fail on cue,
// and checks the client's conduct throughout. It needs no hardware and no root, and by default no socket.
//
//	func TestSurvivesALostReply(t *testing.T) {
//		h := harness.New(t, harness.Config{})
//		h.Inject(harness.CutBeforeReply(), harness.Trigger{Procedure: "WRITE"})
//		runMyCode(t, h.Client())
//	}
//
// # Faults
//
// A [Fault] happens at one of five sites: a call that reaches the server, a work request of the client's adapter, a
// registration, a dial, or its handshake. [Harness.Inject] scripts one by a [Trigger], and [Harness.Chaos] draws them
// from a seed.
// A seed fixes the draws but not the order of goroutines, so it makes a failure likely to recur, not certain.
// [Harness.Observe] watches calls without disturbing them. [Standalone] plays the server's faults to a client in another process.
//
// # Version 4
//
// The client speaks the version of Config.Options.Version, and by default 3. In version 4 a [Trigger] names an operation
// of the COMPOUND, and the client takes callbacks. Further faults act on the server's state: [ExpireLease],
// [RecallDelegations], [RecallAny], [RevokeDelegations], [RevokeLocks] and [FlawedCallback]. [Harness.NewClient] gives
// another client to share files with.
//
// # Several paths
//
// [Config.Nodes] makes the server a cluster, each [Node] of which can reboot, be cut off, fall silent or refuse
// connections. [Config.Adapters] gives the client several adapters, whose routes can move.
//
// # Checks
//
// The test fails, and logs the faults that fired, if
//
//   - a call returns while the server can still reach its memory;
//   - a key covers more than its segment, has a needless right, or belongs to two unanswered calls;
//   - a blocking verb runs on the completion path, or a work queue or completion queue overruns;
//   - a connection opens with anything but a lone NULL, or has more calls unanswered than its credits allow;
//   - a call is sent twice on one connection, is resent with an old key, or has chunks that Linux mishandles;
//   - overlapping WRITEs are in flight together;
//   - in a cluster, an unstable WRITE is neither committed at the node that took it nor sent again;
//   - a call waits for [Config.MaxStall] although a node works;
//   - in version 4, a slot's number is reused, a name changes twice in one session, or the server holds state at the end;
//   - a reply to a callback is malformed or answers none, or a malformed callback is answered with success;
//   - a scripted fault never fired;
//   - the test ends with a file unflushed, or with a call waiting on a hold; or
//   - a device, region, pinned byte, goroutine or socket is left at the end.
//
// Some checks see only the calls of the harness's own clients and [Harness.Transport]: those for access after return, for
// overlapping and uncommitted WRITEs, for stalls, and for unflushed files and held calls. The rest watch the adapter and
// the wire, so they hold for any client that dials a node through the device or the router of [Harness.Options].
// [Config.RFCOnly] leaves out those that are only this client's habits.
//
// On the in-process link everything waits on channels and timers, so a test may run under testing/synctest and
// spend minutes of timeouts in no time.
package harness
