package audit

import "net/http"

// OutcomeOf returns what a forwarded change's status says of it. Zero stands for success.
func OutcomeOf(status int) string {
	switch {
	case status < http.StatusBadRequest:
		return OutcomeApplied
	case status < http.StatusInternalServerError || status == http.StatusServiceUnavailable:
		return OutcomeRefused
	}
	return OutcomeUnknown
}
