package ir

import (
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
)

// Source is the call stack that built a node. It is resolved only when printed.
type Source struct {
	stack [12]uintptr
}

// Caller records the current call stack.
func Caller() *Source {
	source := new(Source)
	runtime.Callers(2, source.stack[:])
	return source
}

// libraries are the packages that build nodes on behalf of their caller.
var libraries = []string{"internal/compiler/ir", "graph", "nn", "foreach", "optim"}

// String returns "file.go:line" for the innermost caller outside the graph libraries.
func (s *Source) String() string {
	if s == nil {
		return "an unknown line"
	}
	frames := runtime.CallersFrames(s.stack[:])
	for {
		frame, more := frames.Next()
		inLibrary := slices.ContainsFunc(libraries, func(name string) bool {
			return strings.HasPrefix(frame.Function, "github.com/shoal/shoal/"+name+".")
		})
		if !more || !inLibrary || strings.HasSuffix(frame.File, "_test.go") {
			return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		}
	}
}

// Error is a fault in a graph, with the op and the Go line that built it.
type Error struct {
	Op     any // an Op, or the name of a function that builds several
	Source *Source
	Err    error
}

func (e *Error) Error() string { return fmt.Sprintf("%v at %v: %v", e.Op, e.Source, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// Errorf returns an error that blames n.
func (n *Node) Errorf(format string, args ...any) *Error {
	return &Error{Op: n.Op, Source: n.Source, Err: fmt.Errorf(format, args...)}
}

// Blame adds the op and the line that built it to an error from running n, if there is one.
func (n *Node) Blame(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: n.Label(), Source: n.Source, Err: err}
}

// Catch runs build and returns the *Error that it raised, if any.
func Catch(build func()) (err error) {
	defer func() {
		switch raised := recover().(type) {
		case nil:
		case *Error:
			err = raised
		default:
			panic(raised)
		}
	}()
	build()
	return nil
}
