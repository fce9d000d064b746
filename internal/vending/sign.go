package vending

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

// A SignRequest is the body of /sign: an S3 request that a client wants to send.
type SignRequest struct {
	Region     string              `json:"region"`
	URI        string              `json:"uri"`
	Method     string              `json:"method"`
	Headers    map[string][]string `json:"headers"`
	Properties map[string]string   `json:"properties,omitempty"`
	Body       string              `json:"body,omitempty"`
	Provider   string              `json:"provider,omitempty"`
}

// A Signed is the reply of /sign.
type Signed struct {
	URI     string      `json:"uri"`
	Headers http.Header `json:"headers"`
	// Scope says for the audit what was signed.
	Scope string `json:"-"`
}

// MaySign reports whether tables of a warehouse could be signed for. Whether an upstream
// provides the means shows only table by table.
func MaySign(target *access.Target) bool {
	return !target.IsLocal() || target.Warehouse.Storage.Vending != nil || hasOwnKeys(target.Warehouse)
}

// A signer is the gateway's means to sign for one table.
type signer struct {
	// store says where S3 is. Clients are told the same, and requests are checked against it.
	store map[string]string
	// keys are FileIO properties. Without them, the upstream's signer does the work.
	keys map[string]string
	// confined is set if the store itself keeps the keys to the table.
	confined bool
}

// signerFor returns nil if there is no means. An STS session comes first, because the
// store then refuses whatever a client adds to a request after it was signed.
func (b *Broker) signerFor(ctx context.Context, ask Ask) (*signer, error) {
	target := ask.Grant.Target
	if ask.usesSTS() {
		session, err := b.session(ctx, ask)
		if err != nil {
			return nil, err
		}
		return &signer{store: ask.whereabouts(nil), keys: session.Config, confined: true}, nil
	}
	if hasOwnKeys(target.Warehouse) {
		return &signer{store: ask.whereabouts(nil), keys: target.Warehouse.Storage.Properties.Reveal()}, nil
	}
	vended, err := ask.upstreamAccess(ctx, !ask.Write && target.Upstream.ReadAuth != nil)
	if err != nil {
		return nil, err
	}
	if properties := propertiesFor(vended, ask.Grant.Table.Location); hasS3Keys(properties) {
		return &signer{store: ask.whereabouts(properties), keys: properties}, nil
	}
	if vended, err = b.upstreamSigner(ctx, ask); err != nil || !offersSigning(vended) {
		return nil, err
	}
	return &signer{store: ask.whereabouts(vended.Config)}, nil
}

// signingSettings returns the table config that makes a client sign through the gateway.
func (b *Broker) signingSettings(ctx context.Context, ask Ask) (*model.StorageAccess, error) {
	signer, err := b.signerFor(ctx, ask)
	if signer == nil {
		return nil, err
	}
	// PyIceberg always joins the endpoint to the base, so it is relative.
	endpoint := strings.TrimPrefix(ask.TableURL, ask.PublicURL+"/") + "/sign"
	maps.Copy(signer.store, map[string]string{
		"s3.remote-signing-enabled": "true",
		// Java from 1.11.
		"signer.uri":      ask.PublicURL,
		"signer.endpoint": endpoint,
		// Java up to 1.10, and PyIceberg, which signs only in its fsspec FileIO.
		"s3.signer.uri":      ask.PublicURL,
		"s3.signer.endpoint": endpoint,
		"s3.signer":          "S3V4RestSigner",
		"py-io-impl":         "pyiceberg.io.fsspec.FsspecFileIO",
	})
	return &model.StorageAccess{
		Config: signer.store, RemoteSigning: json.RawMessage(`{"properties":{},"headers":{}}`), Scope: ask.scope("sign"),
	}, nil
}

// Sign signs a request that stays within the table's files and the caller's privilege.
func (b *Broker) Sign(ctx context.Context, ask Ask, request *SignRequest) (*Signed, error) {
	if err := ask.check(); err != nil {
		return nil, err
	}
	table, onS3 := ask.folder()
	if !onS3 {
		return nil, model.Unsupported("only requests to S3 can be signed, and %s lies elsewhere", ask.Grant.Resource)
	}
	signer, err := b.signerFor(ctx, ask)
	if err != nil {
		return nil, err
	}
	if signer == nil {
		return nil, model.Unsupported("the gateway cannot sign for %s: the catalog gives it no means, "+
			"and the warehouse's storage.properties hold no keys", ask.Grant.Resource)
	}
	checked, err := limits{table: table, write: ask.Write, store: signer.store, confined: signer.confined}.check(request)
	if err != nil {
		return nil, err
	}
	var proof http.Header
	if signer.keys != nil {
		proof, err = signWith(ctx, signer.keys, checked)
	} else {
		proof, err = b.signAtUpstream(ctx, ask, checked)
	}
	if err != nil {
		return nil, err
	}
	maps.Copy(checked.header, proof)
	return &Signed{URI: checked.url.String(), Headers: checked.header, Scope: "sign:" + checked.method + " s3://" + table.bucket + "/" + checked.subject}, nil
}

// signWith returns the headers that authorize r.
func signWith(ctx context.Context, keys map[string]string, r *s3Request) (http.Header, error) {
	settings, err := storage.S3Config(ctx, keys)
	var credentials aws.Credentials
	if err == nil {
		credentials, err = settings.Credentials.Retrieve(ctx)
	}
	if err != nil {
		return nil, model.Unavailable("the gateway cannot get its own storage credentials").Because(err)
	}
	// Headers that a client's HTTP stack may still change, such as Range, are left unsigned.
	outbound := &http.Request{Method: r.method, URL: new(*r.url), Header: http.Header{}}
	for name, values := range r.header {
		if strings.HasPrefix(name, "X-Amz-") || name == "Content-Md5" || name == "Content-Type" {
			outbound.Header[name] = values
		}
	}
	payload := cmp.Or(r.header.Get(payloadHeader), unsignedPayload)
	outbound.Header.Set(payloadHeader, payload)
	err = v4.NewSigner().SignHTTP(ctx, credentials, outbound, payload, "s3", r.region, time.Now(),
		func(options *v4.SignerOptions) { options.DisableURIPathEscaping = true })
	return outbound.Header, err
}
