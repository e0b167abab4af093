package nfsrdma

import (
	"errors"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nfsrdma/nfsrdma/internal/wire/location"
)

// A Source names a place on a server.
type Source struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Host is a name or an IP address, without brackets.
	Host string
	// Path starts with a slash. It is otherwise as it was typed, with any trailing slash.
	Path string
	// Options are the mount options that a URL's port and query stand for. They override all others.
	Options string
}

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

// ParseSource reads "host:/path" as mount.nfs does, with an IPv6 address in brackets, or a URL of the form
// "nfs://host[:port]/path[?name=value&...]". The query holds mount options, or the parameters that libnfs takes.
func ParseSource(text string) (Source, error) {
	parse := parseHostPath
	if isURL(text) {
		parse = parseURL
	}
	s, err := parse(text)
	if err == nil {
		err = checkHost(s.Host)
	}
	if err == nil && strings.Contains(s.Path, "\x00") {
		err = errors.New("the path has a NUL byte")
	}
	if err != nil {
		const hint = "write SERVER:/PATH, [IPV6]:/PATH or nfs://SERVER[:PORT]/PATH"
		return Source{}, &Error{Stage: StageSource, Subject: strconv.Quote(text), Err: err, Hint: hint}
	}
	o, err := ParseOptions(s.Options)
	if err != nil {
		return Source{}, err
	}
	if o.TraceFile != "" { // A URL may come from anyone, and must not choose a local file to write to.
		return Source{}, optionError("trace="+o.TraceFile, errors.New("not supported in a URL: give it with the other options"))
	}
	if !strings.HasPrefix(s.Path, "/") {
		s.Path = "/" + s.Path
	}
	return s, nil
}

// String returns s in a form that [ParseSource] reads back: a URL if it has Options, and otherwise "host:/path".
func (s Source) String() string {
	host := s.Host
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if plain := host + ":" + s.Path; s.Options == "" && !isURL(plain) {
		return plain
	}
	query := splitOptions(s.Options)
	for i, option := range query {
		query[i] = strings.ReplaceAll(url.QueryEscape(option), "%3D", "=")
	}
	return (&url.URL{Scheme: "nfs", Host: host, Path: s.Path, RawQuery: strings.Join(query, "&")}).String()
}

func isURL(text string) bool { return strings.HasPrefix(strings.ToLower(text), "nfs://") }

var portThenPath = regexp.MustCompile(`^\d+:/`)

func parseHostPath(text string) (Source, error) {
	if !location.IsRemote(text) {
		return Source{}, errors.New("no server is named")
	}
	host, path, _ := strings.Cut(text, ":")
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		var closed bool
		if host, path, closed = strings.Cut(inner, "]:"); !closed {
			return Source{}, errors.New(`the address does not end with "]:"`)
		}
	} else if before, _, _ := strings.Cut(text, "/"); isIPv6(before) || isIPv6(strings.TrimSuffix(before, ":")) {
		return Source{}, errors.New("an IPv6 address needs brackets")
	}
	if portThenPath.MatchString(path) {
		return Source{}, errors.New("a port goes in the option port=, or in a URL")
	}
	return Source{Host: host, Path: path}, nil
}

func isIPv6(s string) bool {
	address, err := netip.ParseAddr(s)
	return err == nil && address.Is6()
}

func checkHost(host string) error {
	switch {
	case host == "":
		return errors.New("no server is named")
	case isIPv6(host) && printable(host) == host, hostName.MatchString(host):
		return nil
	case strings.Contains(host, "@"):
		return errNoUser
	default:
		return errors.New("the server is neither a host name nor an IP address")
	}
}

var errNoUser = errors.New("NFS takes no user name (see the options uid= and gid=)")

// bareZone matches the zone of an IPv6 address in a URL, whether or not its "%" is escaped: people often forget.
var bareZone = regexp.MustCompile(`^([^/]*//\[[^%\]]*)%(?:25)?([^\]]+\])`)

func parseURL(text string) (Source, error) {
	u, err := url.Parse(bareZone.ReplaceAllString(text, "$1%25$2"))
	switch {
	case err != nil:
		return Source{}, errors.Unwrap(err) // The wrapper only repeats the URL.
	case u.User != nil:
		return Source{}, errNoUser
	case strings.Contains(text, "#"):
		return Source{}, errors.New(`a "#" in a URL must be written %23`)
	case isIPv6(u.Host):
		return Source{}, errors.New("an IPv6 address needs brackets")
	}
	options, err := queryOptions(u.RawQuery)
	if u.Port() != "" {
		options = slices.Insert(options, 0, "port="+u.Port())
	}
	return Source{Host: u.Hostname(), Path: u.Path, Options: strings.Join(options, ",")}, err
}

// libnfsParameters gives the option for each of libnfs's URL parameters that is not spelled like one.
// A parameter that maps to "" only tunes that library, and is ignored.
var libnfsParameters = map[string]string{
	"nfsport": "port", "version": "vers", "readonly": "ro",
	"auto-traverse-mounts": "", "autoreconnect": "", "debug": "", "dircache": "", "pagecache": "",
	"readahead": "", "readdir-buffer": "", "tcp-syncnt": "",
}

func queryOptions(query string) (options []string, err error) {
	for parameter := range strings.SplitSeq(query, "&") {
		if parameter, err = url.QueryUnescape(parameter); err != nil {
			return nil, err
		}
		name, _, _ := strings.Cut(parameter, "=")
		if option, renamed := libnfsParameters[name]; !renamed {
			options = append(options, splitOptions(parameter)...)
		} else if option != "" {
			options = append(options, splitOptions(option+parameter[len(name):])...)
		}
	}
	return options, nil
}
