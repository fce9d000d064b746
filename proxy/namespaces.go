package proxy

import (
	"encoding/json"
	"maps"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

func loadNamespace(x *exchange) (*reply, error) {
	body, err := x.access.Document(x.ctx, model.LoadNamespaceMetadata, x.resource)
	if err != nil {
		return nil, err
	}
	return x.namespaceReply(body), nil
}

// namespaceReply passes on an upstream's namespace without the properties that set up
// storage access: Polaris and Gravitino let operators keep keys there.
func (x *exchange) namespaceReply(body []byte) *reply {
	namespace, _ := rawjson.Parse(body)
	var properties map[string]string
	_ = json.Unmarshal(namespace.Get("properties"), &properties) // some catalogs leave them out
	if properties == nil {
		properties = map[string]string{}
	}
	maps.DeleteFunc(properties, func(key, _ string) bool { return model.ConfiguresFileIO(key) })
	if namespace.Get("namespace") == nil {
		namespace = namespace.With("namespace", rawjson.Of(x.resource.Namespace))
	}
	return jsonReply(namespace.With("properties", rawjson.Of(properties)).Bytes())
}

func namespaceExists(x *exchange) (*reply, error) {
	_, err := x.access.Document(x.ctx, model.LoadNamespaceMetadata, x.resource)
	return noContent(), err
}

func createNamespace(x *exchange) (*reply, error) {
	var request struct {
		Namespace  []string          `json:"namespace"`
		Properties map[string]string `json:"properties"`
	}
	body, err := x.readBody(&request)
	if err != nil {
		return nil, err
	}
	r, err := x.named(identifier{Namespace: request.Namespace})
	if err != nil {
		return nil, err
	}
	x.concerns(r)
	if _, err := x.decided(x.access.AuthorizeNamespace(x.ctx, x.caller, x.route.privilege, r, request.Properties, nil)); err != nil {
		return nil, err
	}
	for _, level := range r.Namespace {
		if err := access.CheckNewName(level); err != nil {
			return nil, err
		}
	}
	answer, err := x.forward(&model.Call{Body: body}, r)
	if err != nil {
		return nil, err
	}
	return x.namespaceReply(answer.Body), nil
}

func updateNamespace(x *exchange) (*reply, error) {
	var request struct {
		Updates  map[string]string `json:"updates"`
		Removals []string          `json:"removals"`
	}
	body, err := x.readBody(&request)
	if err != nil {
		return nil, err
	}
	_, err = x.decided(x.access.AuthorizeNamespace(x.ctx, x.caller, x.route.privilege, x.resource, request.Updates, request.Removals))
	if err != nil {
		return nil, err
	}
	answer, err := x.forward(x.call(body), x.resource)
	if err != nil {
		return nil, err
	}
	return jsonReply(answer.Body), nil
}

func dropNamespace(x *exchange) (*reply, error) {
	_, err := x.forward(x.call(nil), x.resource)
	return noContent(), err
}
