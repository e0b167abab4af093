package main

import (
	"log/slog"
	"log/syslog"
	"os"
	"strings"
)

// A mountLog receives a mount's events, and the errors that it cannot return from any system call.
type mountLog struct {
	*slog.Logger
	file *os.File // Nil unless one was named.
}

// openLog opens the named file, or else syslog in the background and standard error in the foreground.
// The log stays open until the process ends.
func (a *app) openLog(name string) (*mountLog, error) {
	if name != "" {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return nil, cannot("open the log", name, err)
		}
		return &mountLog{slog.New(slog.NewTextHandler(file, nil)), file}, nil
	}
	if !a.mountFlags.detach {
		return &mountLog{Logger: a.logger()}, nil
	}
	w := &syslogWriter{dial: func() (*syslog.Writer, error) { return syslog.New(syslog.LOG_DAEMON, program) }}
	return &mountLog{Logger: w.logger()}, nil
}

// A syslogWriter dials when it has a line to send, since a mount in fstab can be made before syslog has started.
type syslogWriter struct {
	dial func() (*syslog.Writer, error)
	to   *syslog.Writer
}

// logger returns a logger that writes to w. It leaves out the time, which syslog adds, so each line starts with the
// level that Write looks for.
func (w *syslogWriter) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attr
		},
	}))
}

// Write sends one line. The handler calls it under a lock.
func (w *syslogWriter) Write(line []byte) (n int, err error) {
	if w.to == nil {
		if w.to, err = w.dial(); err != nil {
			return 0, err
		}
	}
	level, text, _ := strings.Cut(string(line), " ")
	send := w.to.Info
	switch level {
	case "level=WARN":
		send = w.to.Warning
	case "level=ERROR":
		send = w.to.Err
	}
	return len(line), send(text)
}
