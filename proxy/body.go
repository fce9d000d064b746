package proxy

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bergway/bergway/internal/model"
)

// maxBodyDepth leaves room for schemas nested some sixty structs deep.
const maxBodyDepth = 200

// readBody reads the request's JSON object, makes sure that it has only one reading, and
// decodes into what the gateway needs of it. It returns the bytes, for forwarding.
func (x *exchange) readBody(into any) ([]byte, error) {
	limit := int64(x.config.Limits.RequestBody)
	body, err := io.ReadAll(http.MaxBytesReader(nil, x.request.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, model.Errorf(http.StatusRequestEntityTooLarge, model.TypeBadRequest, "the body is over limits.request_body, %d bytes", limit)
	} else if err != nil {
		return nil, model.BadRequest("the body could not be read to its end").Because(err)
	}
	if x.request.Header.Get("Idempotency-Key") != "" {
		x.bodySum = sha256.Sum256(body)
	}
	if err := checkOneReading(body); err != nil {
		return nil, model.BadRequest("the body is not acceptable JSON: %v", err)
	}
	if err := json.Unmarshal(body, into); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return nil, model.BadRequest("the body's %s has the wrong type", mismatch.Field)
		}
		return nil, model.BadRequest("the body is not valid: %v", err)
	}
	return body, nil
}

// checkOneReading refuses JSON that two parsers could read differently: a repeated name,
// broken Unicode, more than one value, or a name that a lenient parser would take for one
// that the gateway decides by.
func checkOneReading(body []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	if decoder.PeekKind() != '{' {
		return errors.New("it must be an object")
	}
	var name string
	for first := true; first || decoder.StackDepth() > 0; first = false {
		kind, length := decoder.StackIndex(decoder.StackDepth())
		isName := kind == '{' && length%2 == 0
		if kind == '{' && !isName && decoder.PeekKind() == '{' && holdsUserKeys(name) {
			if err := decoder.SkipValue(); err != nil {
				return describeSyntax(err)
			}
			continue
		}
		token, err := decoder.ReadToken()
		if err != nil {
			return describeSyntax(err)
		}
		if decoder.StackDepth() > maxBodyDepth {
			return fmt.Errorf("it nests more than %d deep", maxBodyDepth)
		}
		if isName && token.Kind() == '"' {
			name = token.String()
			if proper := properSpelling(name); proper != "" && proper != name {
				return fmt.Errorf("%q must be spelled %q", name, proper)
			}
		}
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("more follows the object")
	}
	return nil
}

func describeSyntax(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("the key %q is repeated", syntax.JSONPointer.LastToken())
	}
	return fmt.Errorf("at byte %d: %w", syntax.ByteOffset, syntax.Err)
}

// holdsUserKeys reports whether an object of this name is a map whose keys users choose.
func holdsUserKeys(name string) bool {
	switch name {
	case "properties", "updates", "summary", "metadata", "metrics", "headers":
		return true
	}
	return false
}

// properSpelling returns the name that the gateway decides by and that name resembles, or "".
func properSpelling(name string) string {
	switch loose := strings.ReplaceAll(strings.ReplaceAll(model.Fold(name), "-", ""), "_", ""); loose {
	case "name", "namespace", "identifier", "source", "destination", "location", "properties", "updates", "updated",
		"removals", "removed", "requirements", "action", "type", "schema", "fields", "id", "doc", "required",
		"element", "key", "value", "snapshot", "overwrite":
		return loose
	case "schemaid", "elementid", "keyid", "valueid", "snapshotid":
		return strings.TrimSuffix(loose, "id") + "-id"
	case "schemaids":
		return "schema-ids"
	case "stagecreate":
		return "stage-create"
	case "tablechanges":
		return "table-changes"
	case "metadatalocation":
		return "metadata-location"
	case "manifestlist":
		return "manifest-list"
	}
	return ""
}
