package registration

import (
	"errors"
	"fmt"
)

// Reason says in one word where an agent stands with its hub.
type Reason string

// The reasons. Only Joined means that all is well.
const (
	Connecting       Reason = "Connecting"
	Joined           Reason = "Joined"
	HubUnreachable   Reason = "HubUnreachable"
	HubUntrusted     Reason = "HubUntrusted"
	TokenUnusable    Reason = "TokenUnusable"
	JoinRefused      Reason = "JoinRefused"
	AwaitingApproval Reason = "AwaitingApproval"
	NotAccepted      Reason = "NotAccepted"
	Removed          Reason = "Removed"
	SpokeUnavailable Reason = "SpokeUnavailable"
	Failing          Reason = "Failing"
)

// Status is where an agent stands. Unless it has joined, the message gives the
// cause and the cure, and the status is also an error.
type Status struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

func (s Status) Error() string { return s.Message }

func problem(reason Reason, format string, args ...any) Status {
	return Status{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func statusOf(err error) Status {
	status, ok := errors.AsType[Status](err)
	if !ok {
		status.Reason = Failing
	}
	status.Message = err.Error()
	return status
}

// passing reports whether a healthy join or a restart of the hub goes through
// this state for a moment, so that it is worth telling only if it lasts.
func (r Reason) passing() bool {
	return r == AwaitingApproval || r == NotAccepted || r == Removed || r == HubUnreachable || r == Failing
}

// sameAs ignores the text of network errors, which names a new port each time.
func (s Status) sameAs(other Status) bool {
	varies := s.Reason == HubUnreachable || s.Reason == SpokeUnavailable
	return s == other || (varies && s.Reason == other.Reason)
}

// fatalError is a mistake in how the agent was started, which no retry cures.
type fatalError struct{ error }
