package embedded

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// A Rule is a fault, and when it fires.
type Rule struct {
	Fault   harness.Fault
	Scope   Scope
	Trigger harness.Trigger
}

// ParseRule reads a fault and the parts of its trigger, separated by commas. A part that has a comma stands in double quotes.
func ParseRule(text string) (rule Rule, err error) {
	records, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if err != nil || len(records) != 1 {
		return rule, errors.New(`the form is NAME[=ARGUMENT][,KEY=VALUE]..., and a part with a comma is quoted whole: "path=a,b"`)
	}
	if rule.Fault, rule.Scope, err = ParseFault(records[0][0]); err != nil {
		return rule, err
	}
	seen := map[string]bool{}
	for _, part := range records[0][1:] {
		key, value, _ := strings.Cut(part, "=")
		if seen[key] {
			return rule, fmt.Errorf("%s= is given twice", key)
		}
		seen[key] = true
		if err := narrow(&rule.Trigger, key, value); err != nil {
			return rule, fmt.Errorf("%s: %w", part, err)
		}
	}
	return rule, nil
}

func narrow(t *harness.Trigger, key, value string) (err error) {
	var n int64
	switch key {
	case "proc":
		if strings.Contains(value, ".") {
			t.RPC, err = parseProcedure(value)
		} else {
			t.Procedure = strings.ToUpper(value)
		}
	case "path":
		t.Path, err = parsePath(value)
	case "skip":
		n, err = parseBetween(value, 0, math.MaxInt32)
		t.Skip = int(n)
	case "times":
		if n = harness.Always; value != "always" {
			if n, err = parseBetween(value, 1, math.MaxInt32); err != nil {
				err = fmt.Errorf("%w, or 'always'", err)
			}
		}
		t.Times = int(n)
	default:
		return errors.New("a trigger has only proc=, path=, skip= and times=; give each fault its own --fault")
	}
	if value == "" {
		return errors.New("the value is missing")
	}
	return err
}

func parseProcedure(text string) (rpc.Procedure, error) {
	var numbers []uint32
	for part := range strings.SplitSeq(text, ".") {
		n, err := parseCount(part)
		if err != nil {
			return rpc.Procedure{}, err
		}
		numbers = append(numbers, n)
	}
	if len(numbers) != 3 || numbers[0] == 0 {
		return rpc.Procedure{}, errors.New("the numbers are PROGRAM.VERSION.PROCEDURE, such as 100005.3.1 for MNT")
	}
	return rpc.Procedure{Program: numbers[0], Version: numbers[1], Number: numbers[2]}, nil
}

// parsePath takes a path on the server, or one relative to the export, and returns it as one in the export.
func parsePath(text string) (string, error) {
	if !path.IsAbs(text) {
		text = server.Export + "/" + text
	}
	below, ok := strings.CutPrefix(path.Clean(text)+"/", server.Export+"/")
	if !ok {
		return "", fmt.Errorf("the path is outside %s", server.Export)
	}
	return "/" + below, nil
}
