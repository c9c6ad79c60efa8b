package server

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/shoal/shoal/train"
)

// A fault is an error as the API reports it.
type fault struct {
	status               int
	code, param, message string
}

func (f *fault) Error() string { return f.message }

func refuse(status int, code, format string, args ...any) *fault {
	return &fault{status: status, code: code, message: fmt.Sprintf(format, args...)}
}

// invalid returns the fault of a parameter's value.
func invalid(param, format string, args ...any) *fault {
	return &fault{http.StatusBadRequest, "invalid_value", param, param + ": " + fmt.Sprintf(format, args...)}
}

// unsupported returns the fault of a parameter that asks for what the server cannot do.
func unsupported(param, format string, args ...any) *fault {
	f := invalid(param, format, args...)
	f.code = "unsupported_parameter"
	return f
}

// rejected returns the fault of a prompt that the model cannot be given.
func rejected(param string, err error) *fault {
	f := &fault{http.StatusBadRequest, "invalid_value", param, err.Error()}
	if errors.Is(err, train.ErrPromptTooLong) {
		f.code = "context_length_exceeded"
	}
	return f
}

var (
	errBusy     = refuse(http.StatusTooManyRequests, "queue_full", "%v", train.ErrBusy)
	errStopping = refuse(http.StatusServiceUnavailable, "shutting_down", "the server is shutting down")
)

// faultOf takes any error that is not known to be the client's for the server's own.
func faultOf(err error) *fault {
	if f, ok := errors.AsType[*fault](err); ok {
		return f
	}
	if errors.Is(err, train.ErrBusy) {
		return errBusy
	}
	return refuse(http.StatusInternalServerError, "internal_error", "%v", err)
}

func (f *fault) body() object {
	kind := "invalid_request_error"
	if f.status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if f.status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return object{"error": object{"message": f.message, "type": kind, "param": orNull(f.param), "code": f.code}}
}

// orNull returns nil for an empty text.
func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}
