package vending

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
)

func offersSigning(vended *model.StorageAccess) bool {
	if enabled, stated := vended.Config["s3.remote-signing-enabled"]; stated {
		return strings.EqualFold(enabled, "true")
	}
	return signerEndpoint(vended) != ""
}

func signerEndpoint(vended *model.StorageAccess) string {
	return cmp.Or(vended.Config["signer.endpoint"], vended.Config["s3.signer.endpoint"])
}

// upstreamSigner returns the upstream's signing settings. Some catalogs put an expiring
// token in the signer's address, so they come from a recent load, never from cached metadata.
func (b *Broker) upstreamSigner(ctx context.Context, ask Ask) (*model.StorageAccess, error) {
	table := ask.Grant.Object
	if ask.Staged || table.Target.IsLocal() {
		return ask.upstreamAccess(ctx, false)
	}
	return b.reuse(ctx, ask.key("signer"), func(ctx context.Context) (*model.StorageAccess, error) {
		reply, err := table.Target.Catalog.Do(ctx, &model.Call{
			Op: model.LoadTable, Namespace: table.Resource.Namespace, Name: table.Resource.Name,
			Query: url.Values{"snapshots": {"refs"}}, Vend: true, Sign: true,
		})
		if declined(err) {
			return &model.StorageAccess{}, nil
		} else if err != nil {
			return nil, err
		}
		vended, err := access.ReadStorageAccess(reply.Body, table.Table)
		if err != nil {
			return nil, model.BadGateway("the catalog's signing settings for %s cannot be read", table.Resource)
		}
		return &model.StorageAccess{Config: vended.Config, RemoteSigning: vended.RemoteSigning}, nil
	})
}

// signAtUpstream returns the headers with which the upstream's signer authorizes r. If the
// signer refuses, its address may have expired, so a new one is tried once.
func (b *Broker) signAtUpstream(ctx context.Context, ask Ask, r *s3Request) (http.Header, error) {
	for retried := false; ; retried = true {
		settings, err := b.upstreamSigner(ctx, ask)
		if err != nil {
			return nil, err
		}
		signed, status, err := callSigner(ctx, ask, settings, r)
		switch {
		case err != nil:
			return nil, err
		case status == http.StatusOK:
			return proofOf(signed, r)
		case retried || status >= http.StatusInternalServerError:
			return nil, model.BadGateway("the catalog's signer answered %d for %s", status, ask.Grant.Resource)
		}
		b.kept.Remove(ask.key("signer"))
	}
}

// signerURL resolves the signer's address as Java does. The gateway's login goes along, so
// it must be on the upstream's own server.
func signerURL(catalogURI string, settings *model.StorageAccess) (string, bool) {
	address := cmp.Or(signerEndpoint(settings), "v1/aws/s3/sign")
	if !strings.Contains(address, "://") {
		base := cmp.Or(settings.Config["signer.uri"], settings.Config["s3.signer.uri"], catalogURI)
		address = strings.TrimRight(base, "/") + "/" + strings.TrimLeft(address, "/")
	}
	signer, signerErr := url.Parse(address)
	catalog, catalogErr := url.Parse(catalogURI)
	return address, signerErr == nil && catalogErr == nil && signer.Scheme == catalog.Scheme && hostOf(signer) == hostOf(catalog)
}

func callSigner(ctx context.Context, ask Ask, settings *model.StorageAccess, r *s3Request) (_ *Signed, status int, _ error) {
	upstream := ask.Grant.Target.Upstream
	address, ok := signerURL(upstream.URI, settings)
	if !ok {
		return nil, 0, model.BadGateway("the catalog's signer is not on the catalog's own server, so the gateway will not log in to it")
	}
	var extras struct {
		Properties map[string]string   `json:"properties"`
		Headers    map[string][]string `json:"headers"`
	}
	if len(settings.RemoteSigning) > 0 && json.Unmarshal(settings.RemoteSigning, &extras) != nil {
		return nil, 0, model.BadGateway("the catalog's remote-signing-config cannot be read")
	}
	// The errors of net/http quote the address, which may hold a token, so none is kept.
	unreachable := model.BadGateway("the catalog's signer cannot be reached")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(rawjson.Of(SignRequest{
		Region: r.region, URI: r.url.String(), Method: r.method, Headers: r.header, Properties: extras.Properties, Body: r.body,
	})))
	if err != nil {
		return nil, 0, unreachable
	}
	for name, values := range extras.Headers {
		request.Header[http.CanonicalHeaderKey(name)] = values
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := ask.Service.Upstream(upstream.Name).Client("").Do(request)
	if err != nil {
		return nil, 0, unreachable
	}
	defer func() { _ = reply.Body.Close() }()
	var signed Signed
	if reply.StatusCode == http.StatusOK && json.NewDecoder(reply.Body).Decode(&signed) != nil {
		return nil, 0, model.BadGateway("the catalog's signer sent a reply that cannot be read")
	}
	return &signed, reply.StatusCode, nil
}

// proofOf takes from a signer's reply only what S3 needs. A signature is good for one
// address, so the reply's own is not needed, and is not passed on.
func proofOf(signed *Signed, r *s3Request) (http.Header, error) {
	proof := http.Header{}
	for name, values := range signed.Headers {
		if name = http.CanonicalHeaderKey(name); name == "Authorization" || strings.HasPrefix(name, "X-Amz-") {
			proof[name] = values
		}
	}
	if authorization := proof["Authorization"]; len(authorization) != 1 || !strings.HasPrefix(authorization[0], "AWS4-") {
		return nil, model.BadGateway("the catalog's signer sent no signature")
	}
	if r.body != "" && proof.Get(payloadHeader) != r.header.Get(payloadHeader) {
		return nil, model.Forbidden("the catalog's signer does not bind a bulk delete to its list of keys; delete the files one by one")
	}
	return proof, nil
}
