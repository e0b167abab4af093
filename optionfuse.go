package nfsrdma

import "time"

// FUSEOptions are the options of a mounted file system, which nfsrdma-mount applies. [Mount] has no use for them:
// its client keeps no attributes or names, and executes nothing.
type FUSEOptions struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// AllowOther lets in every user, each with their own credentials (allow_other).
	AllowOther bool
	// Suid and Dev let setuid bits and device nodes take effect, and NoExec forbids running programs (suid, dev, noexec).
	Suid, Dev, NoExec bool
	// NoCloseToOpen lets an open trust cached attributes (nocto).
	NoCloseToOpen bool
	// NoAttributeCache overrides the four times below with zero, and makes writes synchronous (noac).
	NoAttributeCache bool
	// The least and most time to keep the attributes of files and of directories (acregmin=, acregmax=, acdirmin=,
	// acdirmax=, actimeo=). [FUSEOptions.CacheTimes] fills in the defaults.
	FileMin, FileMax, DirMin, DirMax *time.Duration
	// NoACL leaves the NFSACL protocol unused, so that POSIX ACLs can be neither read nor set (noacl).
	NoACL bool
	// LookupCache says which names are kept (lookupcache=).
	LookupCache LookupCache
	// LogFile takes the log in place of syslog or standard error (logfile=).
	LogFile string
}

// A LookupCache says which results of looking up a name are kept.
type LookupCache uint8

// The values of LookupCache.
const (
	LookupAll LookupCache = iota
	LookupPositive
	LookupNone
)

// CacheTimes returns the times that are in force. The defaults are those of nfs(5), and no least is above its most.
func (f *FUSEOptions) CacheTimes() (fileMin, fileMax, dirMin, dirMax time.Duration) {
	if f.NoAttributeCache {
		return 0, 0, 0, 0
	}
	or := func(set *time.Duration, usual time.Duration) time.Duration {
		if set == nil {
			return usual
		}
		return *set
	}
	fileMax, dirMax = or(f.FileMax, time.Minute), or(f.DirMax, time.Minute)
	return min(or(f.FileMin, 3*time.Second), fileMax), fileMax, min(or(f.DirMin, 30*time.Second), dirMax), dirMax
}

func setCacheTime(o *Options, name, value string) error {
	seconds, err := idSpan.parse(value)
	for each, field := range map[string]**time.Duration{
		"acregmin": &o.FUSE.FileMin, "acregmax": &o.FUSE.FileMax, "acdirmin": &o.FUSE.DirMin, "acdirmax": &o.FUSE.DirMax,
	} {
		if name == each || name == "actimeo" {
			*field = new(time.Duration(seconds) * time.Second)
		}
	}
	return err
}

func setLookupCache(o *Options, _, value string) error {
	o.FUSE.LookupCache = map[string]LookupCache{"pos": LookupPositive, "positive": LookupPositive, "none": LookupNone}[value]
	return nil
}
