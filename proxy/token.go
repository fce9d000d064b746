package proxy

import (
	"errors"
	"net/http"

	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/rawjson"
)

// getToken is the OAuth2 token endpoint. Its refusals have OAuth's flat body, not Iceberg's.
func getToken(x *exchange) (*reply, error) {
	body, caller, err := x.auth.Token(x.request)
	if caller != nil {
		x.identify(caller)
	}
	if refusal, ok := errors.AsType[*auth.OAuthError](err); ok {
		_ = x.failed(err) // for the log
		x.record.Reason = refusal.Code
		answer := &reply{status: refusal.Status, body: rawjson.Of(refusal)}
		if refusal.Status == http.StatusUnauthorized {
			answer.set("WWW-Authenticate", `Bearer realm="bergway"`)
		}
		return answer, nil
	} else if err != nil {
		return nil, err
	}
	x.record.Decision = decisionAllow
	return jsonReply(body), nil
}
