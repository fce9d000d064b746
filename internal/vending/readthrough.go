package vending

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/s3api"
	"github.com/bergway/bergway/internal/storage"
)

// readThrough returns keys for the gateway's own S3 endpoint, or nil if the gateway could
// not read the table's files itself.
func (b *Broker) readThrough(ctx context.Context, ask Ask) (*model.StorageAccess, error) {
	if _, onS3 := ask.folder(); !onS3 {
		return nil, nil
	}
	target, location := ask.Grant.Target, ask.Grant.Table.Location
	if !storage.Reaches(target.Warehouse.Storage.Properties.Reveal(), location) {
		vended, err := ask.upstreamAccess(ctx, target.Upstream.ReadAuth != nil)
		if err != nil || !hasS3Keys(propertiesFor(vended, location)) {
			return nil, err
		}
	}
	ticket := ask.Grant.Caller.Ticket
	return b.reuse(ctx, ask.personalKey("read-through", ticket), func(context.Context) (*model.StorageAccess, error) {
		session := s3api.Session{Ticket: ticket, Table: ask.Grant.Resource, Expires: ask.expiry(s3api.Lifetime)}
		return b.s3Keys.Issue(session, ask.PublicURL, ask.prefix(), ask.refreshURL()), nil
	})
}

// ReadThrough opens one of a real table's files for the gateway's S3 endpoint. The grant
// must be today's grant to read, so keys stop working once their holder is masked.
func ReadThrough(ctx context.Context, service *access.Service, grant *access.Grant, bucket, key string) (s3api.Object, io.Closer, error) {
	ask := Ask{Service: service, Grant: grant}
	if err := ask.check(); err != nil {
		return s3api.Object{}, nil, err
	}
	if table, onS3 := ask.folder(); !onS3 || bucket != table.bucket || !table.holds(key) {
		return s3api.Object{}, nil, model.Forbidden("these keys open only the files of %s", grant.Resource)
	}
	files, err := service.Files(ctx, grant.Object)
	if err != nil {
		return s3api.Object{}, nil, err
	}
	location := "s3://" + bucket + "/" + key
	file, err := files.Open(ctx, location)
	if errors.Is(err, fs.ErrNotExist) {
		return s3api.Object{}, nil, s3api.NoSuchKey("the table has no such file")
	} else if err != nil {
		return s3api.Object{}, nil, model.BadGateway("the gateway cannot read a file of %s", grant.Resource).Because(err)
	}
	// Iceberg never rewrites a file, so its name and size identify it, and its age is of no
	// use to an engine. The dash tells SDKs that the tag is not an MD5 of the content.
	sum := sha256.Sum256(fmt.Append(nil, location, " ", file.Size()))
	return s3api.Object{Content: file, Size: file.Size(), ETag: hex.EncodeToString(sum[:16]) + "-1", Modified: time.Unix(0, 0)}, file, nil
}
