package embedded

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// A Scope says which calls a fault can strike.
type Scope string

// The scopes.
const (
	AnyCall      Scope = "any"
	OnlyRDMA     Scope = "RDMA"
	OnlyVersion4 Scope = "NFSv4"
)

// A NamedFault is a fault of the harness as the command line names it.
type NamedFault struct {
	Name   string
	Scope  Scope
	Effect string
	maker
}

// A maker makes a fault from the text of its argument.
type maker struct {
	// Argument says what follows the name and "=". It is empty if nothing does.
	Argument string
	make     func(string) (harness.Fault, error)
}

// Faults lists the faults that strike at the server, those of a server that keeps to the protocol first.
var Faults = []NamedFault{
	{"fail", AnyCall, "answer with an NFS error, such as ESTALE, EDQUOT, EACCES or JUKEBOX", taking("STATUS", parseStatus, harness.FailWith)},
	{"drop-call", AnyCall, "ignore the call", plain(harness.DropCall)},
	{"drop-reply", AnyCall, "run the call, and do not answer", plain(harness.DropReply)},
	{"delay-call", AnyCall, "wait before running the call", taking("TIME", parseTime, harness.DelayCall)},
	{"delay-reply", AnyCall, "run the call, and wait before answering", taking("TIME", parseTime, harness.DelayReply)},
	{"reorder-reply", AnyCall, "let another reply overtake, for up to 20 ms", plain(harness.ReorderReply)},
	{"duplicate-reply", AnyCall, "answer twice", plain(harness.DuplicateReply)},
	{"cut-before-call", AnyCall, "end the connection instead of running the call", plain(harness.CutBeforeCall)},
	{"cut-before-reply", AnyCall, "run the call, and end the connection", plain(harness.CutBeforeReply)},
	{"refuse", AnyCall, "run the call, and for a time end every connection that calls", taking("TIME", parseTime, harness.RefuseNode)},
	{"reboot", AnyCall, "lose connections, uncommitted data and state, instead of running the call", plain(harness.Reboot)},
	{"slow-reboot", AnyCall, "run the call, reboot, and refuse for a time", taking("TIME", parseTime, harness.SlowReboot)},

	{"expire-lease", OnlyVersion4, "drop every client with its state", plain(harness.ExpireLease)},
	{"recall-delegations", OnlyVersion4, "recall every delegation, ahead of the reply", plain(harness.RecallDelegations)},
	{"recall-any", OnlyVersion4, "send CB_RECALL_ANY", plain(harness.RecallAny)},
	{"revoke-delegations", OnlyVersion4, "revoke every delegation with no recall", plain(harness.RevokeDelegations)},
	{"revoke-locks", OnlyVersion4, "revoke every lock", plain(harness.RevokeLocks)},
	{"flawed-callback", OnlyVersion4, "send a callback that is " + strings.Join(slices.Sorted(maps.Keys(flaws)), ", "),
		taking("FLAW", oneOf(flaws), harness.FlawedCallback)},

	{"wrong-xid", AnyCall, "answer under an XID that no call has", plain(harness.WrongXID)},
	{"stray-reply", AnyCall, "first answer no call, with this grant over RDMA", taking("CREDITS", parseCount, harness.StrayReply)},
	{"same-xid-callback", AnyCall, "first call back with the call's XID", plain(harness.CallbackWithSameXID)},
	{"malformed-callback", AnyCall, "first send a callback that ends inside its credential", plain(harness.MalformedCallback)},
	{"exceed-callback-credits", OnlyRDMA, "first send so many callbacks at once", taking("N", parseBurst, harness.ExceedCallbackCredits)},
	{"grant", OnlyRDMA, "grant so many credits in the reply", taking("CREDITS", parseCount, harness.Grant)},
	{"bad-header", OnlyRDMA, "cut the reply off inside its transport header", plain(harness.BadHeader)},
	{"rdma-error", OnlyRDMA, "answer ERR_CHUNK or ERR_VERS", taking("chunk|vers", oneOf(errorCodes), harness.RDMAError)},
	{"wrong-length", OnlyRDMA, "add to the length of a returned chunk", taking("BYTES", parseDelta, harness.WrongLength)},
	{"oversized-reply", OnlyRDMA, "pad the reply beyond any inline threshold", plain(harness.OversizedReply)},
	{"late-rdma", OnlyRDMA, "use a call's key again, a second after the reply", plain(harness.LateRDMA)},
	{"out-of-range-rdma", OnlyRDMA, "reach one byte past a segment", plain(harness.OutOfRangeRDMA)},
	{"invalidate-foreign-key", OnlyRDMA, "invalidate another call's key with the reply", plain(harness.InvalidateForeignKey)},
}

var (
	errorCodes = map[string]rpcrdma.Code{"chunk": rpcrdma.CodeChunk, "vers": rpcrdma.CodeVers}
	flaws      = map[string]server.Flaw{
		"repeated": server.Repeated, "misordered": server.Misordered, "truncated": server.Truncated,
		"unknown-delegation": server.UnknownDelegation, "unknown-session": server.UnknownSession,
		"unknown-slot": server.UnknownSlot, "unknown-operation": server.UnknownOperation,
	}
	personalities = map[string]server.Personality{
		"rfc8166": server.RFC8166, "linux": server.Linux, "rfc5666": server.RFC5666, "writes-pad": server.WritesPad,
		"ganesha": server.Ganesha,
	}
)

// ParsePersonality returns the personality with a name, such as "linux".
func ParsePersonality(name string) (server.Personality, error) { return oneOf(personalities)(name) }

// Usage is the fault's name, with its argument if it has one.
func (f NamedFault) Usage() string { return strings.TrimSuffix(f.Name+"="+f.Argument, "=") }

// ParseFault reads NAME or NAME=ARGUMENT.
func ParseFault(text string) (harness.Fault, Scope, error) {
	name, argument, hasArgument := strings.Cut(text, "=")
	i := slices.IndexFunc(Faults, func(f NamedFault) bool { return f.Name == name })
	if i < 0 {
		return harness.Fault{}, "", fmt.Errorf("no fault is named '%s'; --list-faults lists them", name)
	}
	named := Faults[i]
	switch {
	case named.Argument == "" && hasArgument:
		return harness.Fault{}, "", fmt.Errorf("%s takes no argument", name)
	case named.Argument != "" && argument == "":
		return harness.Fault{}, "", fmt.Errorf("%s needs an argument: %s", name, named.Usage())
	}
	fault, err := named.make(argument)
	return fault, named.Scope, err
}

func plain(fault func() harness.Fault) maker {
	return maker{make: func(string) (harness.Fault, error) { return fault(), nil }}
}

func taking[T any](argument string, parse func(string) (T, error), fault func(T) harness.Fault) maker {
	return maker{argument, func(text string) (harness.Fault, error) {
		value, err := parse(text)
		if err != nil {
			return harness.Fault{}, err
		}
		return fault(value), nil
	}}
}

func oneOf[T any](values map[string]T) func(string) (T, error) {
	return func(text string) (T, error) {
		value, ok := values[strings.ToLower(text)]
		if !ok {
			return value, fmt.Errorf("'%s' is none of %s", text, strings.Join(slices.Sorted(maps.Keys(values)), ", "))
		}
		return value, nil
	}
}

func parseTime(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("'%s' is not a positive time, such as 50ms or 2s", text)
	}
	return d, nil
}

func parseBetween(text string, low, high int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < low || n > high {
		return 0, fmt.Errorf("'%s' is not a number from %d to %d", text, low, high)
	}
	return n, nil
}

func parseCount(text string) (uint32, error) {
	n, err := parseBetween(text, 0, math.MaxUint32)
	return uint32(n), err
}

func parseDelta(text string) (int, error) {
	n, err := parseBetween(text, math.MinInt32, math.MaxInt32)
	return int(n), err
}

func parseBurst(text string) (int, error) {
	const most = 4096
	n, err := parseBetween(text, 1, most)
	return int(n), err
}

// parseStatus leaves an unknown status for the harness to refuse, with its list.
func parseStatus(text string) (string, error) { return strings.ToUpper(text), nil }
