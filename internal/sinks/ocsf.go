package sinks

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/bergway/bergway/internal/audit"
)

type object = map[string]any

// The numbers of OCSF's class API Activity.
const (
	ocsfVersion             = "1.3.0"
	ocsfCategory, ocsfClass = 6, 6003

	activityCreate, activityRead, activityUpdate, activityDelete, activityOther = 1, 2, 3, 4, 99
	statusUnknown, statusSuccess, statusFailure                                 = 0, 1, 2
	severityInformational, severityLow                                          = 1, 2
)

// asOCSF returns a record as an API Activity event. raw_data holds the whole line.
func (s *sink) asOCSF(e entry) object {
	activity, status, severity := activityOf(e.Operation), statusSuccess, severityInformational
	switch {
	case e.Kind == audit.KindIntent || e.Outcome == audit.OutcomeUnknown:
		status = statusUnknown
	case e.Status >= http.StatusBadRequest:
		status = statusFailure
	}
	if e.Decision == "deny" {
		severity = severityLow
	}
	groups := []object{}
	for _, group := range e.Groups {
		groups = append(groups, object{"name": group})
	}
	resources := []object{}
	for _, name := range append([]string{e.Resource}, e.Related...) {
		if name != "" {
			resources = append(resources, object{"name": name})
		}
	}
	source := object{"name": "localhost"} // a command, run beside the gateway
	if ip, _, err := net.SplitHostPort(e.RemoteAddr); err == nil {
		source = object{"ip": ip}
	}
	return object{
		"category_uid": ocsfCategory, "class_uid": ocsfClass, "activity_id": activity, "type_uid": ocsfClass*100 + activity,
		"time": e.Time.UnixMilli(), "severity_id": severity, "status_id": status, "status_code": fmt.Sprint(e.Status),
		"metadata": object{
			"version": ocsfVersion, "uid": fmt.Sprintf("%s-%d", e.Replica, e.Seq), "correlation_uid": e.RequestID,
			"product": object{"name": "Bergway", "vendor_name": "Bergway", "version": s.Version},
		},
		"actor": object{"user": object{"name": cmp.Or(e.Principal, "anonymous"), "groups": groups}},
		"api": object{
			"operation": cmp.Or(e.Operation, "unknown"), "request": object{"uid": e.RequestID},
			"service": object{"name": "Iceberg REST catalog"},
		},
		"src_endpoint": source, "resources": resources, "raw_data": string(e.line),
		"unmapped": object{"kind": e.Kind, "decision": e.Decision, "exposed": e.Exposed, "delivery": e.Delivery, "rules": e.Rules},
	}
}

func activityOf(operation string) int {
	for activity, verbs := range map[int][]string{
		activityCreate: {"create", "register"},
		activityRead:   {"load", "list", "get", "head", "fetch", "plan"},
		activityUpdate: {"update", "commit", "replace", "rename"},
		activityDelete: {"drop", "unregister"},
	} {
		for _, verb := range verbs {
			if strings.HasPrefix(strings.ToLower(operation), verb) {
				return activity
			}
		}
	}
	if strings.HasSuffix(operation, "Exists") {
		return activityRead
	}
	return activityOther
}
