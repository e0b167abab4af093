package nfsrdma

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

// ParseOptions reads comma-separated options as mount.nfs does. A later option overrides an earlier one.
// Each option of nfs(5) and mount(8) is honoured, accepted as harmless, or refused by name: docs/options.md says which.
func ParseOptions(text string) (Options, error) {
	var o Options
	if err := o.Apply(text); err != nil {
		return Options{}, err
	}
	return o, nil
}

// Apply reads options as [ParseOptions] does, on top of those that o has already. It is how a URL's options override
// the others. After an error, o may hold some of them.
func (o *Options) Apply(text string) error {
	if strings.Count(text, `"`)%2 != 0 {
		return optionError(text, errors.New("a quotation mark is not closed"))
	}
	options := splitOptions(text)
	for i, option := range options {
		r := findRule(option)
		switch {
		case r == nil:
			if err := unmatched(option, slices.Contains(options, "sloppy")); err != nil {
				return err
			}
		case r.verdict == refused:
			if !slices.ContainsFunc(options[i+1:], r.overriddenBy) {
				return optionError(option, errors.New("not supported: "+r.note))
			}
		case r.apply != nil:
			name, value, _ := strings.Cut(option, "=")
			if err := r.apply(o, name, strings.Trim(value, `"`)); err != nil {
				return optionError(option, err)
			}
		}
	}
	return cmp.Or(o.validateLocking(), o.validateAddresses())
}

// splitOptions splits at commas outside double quotes, and drops empty options and the space around each.
func splitOptions(text string) (options []string) {
	start, quoted := 0, false
	for i, c := range text + "," {
		if c == '"' {
			quoted = !quoted
		}
		if c == ',' && !quoted || i == len(text) {
			if option := strings.TrimSpace(text[start:i]); option != "" {
				options = append(options, option)
			}
			start = i + 1
		}
	}
	return options
}

// findRule returns the first rule with a form that fits option, or nil.
func findRule(option string) *rule {
	for i := range rules {
		for form := range strings.FieldsSeq(rules[i].forms) {
			if fits(form, option) {
				return &rules[i]
			}
		}
	}
	return nil
}

// fits reports whether option is written in form, which is one of the forms of a rule.
func fits(form, option string) bool {
	if prefix, wild := strings.CutSuffix(form, "*"); wild {
		return strings.HasPrefix(option, prefix)
	}
	name, placeholder, _ := strings.Cut(form, "=")
	if placeholder != "" && strings.Trim(placeholder, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == "" {
		value, named := strings.CutPrefix(option, name+"=")
		return named && value != ""
	}
	return form == option
}

// overriddenBy reports whether a later option sets the same thing as r, so that r need not be refused.
func (r *rule) overriddenBy(option string) bool {
	later := findRule(option)
	return r.setting != "" && later != nil && later.setting == r.setting
}

// unmatched explains an option that fits no rule. It returns nil for one that sloppy lets pass.
func unmatched(option string, sloppy bool) error {
	name, _, _ := strings.Cut(option, "=")
	nearest := nearestName(name)
	if nearest == name && name != "" {
		if forms := acceptedForms(name); forms != nil {
			return optionError(option, errors.New("must be written "+strings.Join(forms, " or ")))
		}
		return optionError(option, errors.New("not supported in any form"))
	}
	if _, err := parseAddresses(option); err == nil {
		return optionError(option, errors.New(`no such option: join the addresses of a list with "~", not with a comma`))
	}
	// A typing error in one of these must not quietly leave the traffic unprotected.
	if sloppy && nearest != "sec" && nearest != "xprtsec" {
		return nil
	}
	err := optionError(option, errors.New("no such option"))
	err.Hint = "'nfsrdma-mount manual' lists them all"
	if nearest != "" {
		err.Hint = "did you mean " + nearest + "?"
	}
	return err
}

// acceptedForms returns the ways to write an option that are not refused.
func acceptedForms(name string) (forms []string) {
	for _, r := range rules {
		for form := range strings.FieldsSeq(r.forms) {
			if formName, _, _ := strings.Cut(form, "="); formName == name && r.verdict != refused {
				forms = append(forms, form)
			}
		}
	}
	return forms
}

// nearestName returns the name of the option that is fewest edits away from name, or "" if none is close.
func nearestName(name string) string {
	nearest, limit := "", min(len(name)/3, 2)+1
	for _, r := range rules {
		for form := range strings.FieldsSeq(r.forms) {
			known, _, _ := strings.Cut(form, "=")
			if edits := editDistance(strings.ToLower(name), strings.ToLower(known)); edits < limit {
				nearest, limit = known, edits
			}
		}
	}
	return nearest
}

// editDistance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func editDistance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(old[j], old[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = old[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

// A span is the values that a number may have: the multiples of step from low to high.
type span struct{ low, high, step int64 }

var (
	anyCount        = span{0, math.MaxInt32, 1}
	positiveCount   = span{1, math.MaxInt32, 1}
	idSpan          = span{0, math.MaxUint32, 1}
	portSpan        = span{0, math.MaxUint16, 1}
	connectionsSpan = span{1, maxConnections, 1}
	retransmitsSpan = span{0, 1000, 1}
	boundSpan       = span{4 * kibibyte, 1 << 40, 1}
	creditsSpan     = span{1, 16384, 1}
	inlineSpan      = span{kibibyte, 256 * kibibyte, kibibyte} // RFC 8797 can express only these.
)

func (s span) check(n int64) error {
	switch {
	case n >= s.low && n <= s.high && n%s.step == 0:
		return nil
	case s.step > 1:
		return fmt.Errorf("must be a multiple of %d from %d to %d", s.step, s.low, s.high)
	default:
		return fmt.Errorf("must be a whole number from %d to %d", s.low, s.high)
	}
}

func (s span) parse(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		n = -1 // No span holds -1, so check gives the message.
	}
	return n, s.check(n)
}

// validate checks the fields of o, which a Go program may have set without ParseOptions.
func (o *Options) validate() error {
	for _, field := range []struct {
		name  string
		value int
		span  span
	}{
		{"Port", o.Port, portSpan}, {"MountPort", o.MountPort, portSpan},
		{"Connections", o.Connections, connectionsSpan}, {"Retransmits", o.retransmits(), retransmitsSpan},
		{"ReadSize", o.ReadSize, anyCount}, {"WriteSize", o.WriteSize, anyCount},
		{"Credits", o.Credits, creditsSpan}, {"Inline", o.Inline, inlineSpan},
		{"ReservedPort", int(o.ReservedPort), span{0, int64(ReservedPortNever), 1}},
	} {
		if err := field.span.check(int64(field.value)); err != nil && field.value != 0 {
			return optionError(field.name+"="+strconv.Itoa(field.value), err)
		}
	}
	switch {
	case o.Proto != "" && o.Proto != RDMA && o.Proto != TCP:
		return optionError("Proto="+string(o.Proto), errors.New("must be rdma or tcp"))
	case !slices.Contains([]nfs.Version{"", nfs.Version3, nfs.Version4, nfs.Version41, nfs.Version42}, o.Version):
		return optionError("Version="+string(o.Version), errors.New("must be 3, 4, 4.1 or 4.2"))
	case o.Security != "" && o.Security != SecuritySys && o.Security != SecurityNone:
		return optionError("Security="+string(o.Security), errors.New("must be sys or none"))
	case o.ReadAhead > 0 && boundSpan.check(o.ReadAhead) != nil:
		return optionError(fmt.Sprintf("ReadAhead=%d", o.ReadAhead), boundSpan.check(o.ReadAhead))
	case o.WriteBehind != 0 && boundSpan.check(o.WriteBehind) != nil:
		return optionError(fmt.Sprintf("WriteBehind=%d", o.WriteBehind), boundSpan.check(o.WriteBehind))
	case o.Timeout < 0:
		return optionError("Timeout="+o.Timeout.String(), errors.New("must not be negative"))
	case o.MemReg != reg.Auto && o.MemReg != reg.FRMR && o.MemReg != reg.Register:
		return optionError(fmt.Sprintf("MemReg=%d", o.MemReg), errors.New("must be Auto, FRMR or Register"))
	}
	return cmp.Or(o.validateLocking(), o.validateAddresses())
}

func (o *Options) validateLocking() error {
	if o.FUSE.Locking == LockingOnServer && o.Version == nfs.Version3 {
		return optionError("lock", errors.New("not supported with version 3, where other clients would not see a lock: use vers=4"))
	}
	return nil
}

func optionError(option string, err error) *Error {
	return &Error{Stage: StageOption, Subject: strconv.Quote(option), Err: err}
}
