package vending

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"
	"github.com/aws/smithy-go"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/rawjson"
	"github.com/bergway/bergway/internal/storage"
)

const (
	// shortestSession and maxSessionName are limits of STS.
	shortestSession = 15 * time.Minute
	maxSessionName  = 64
	stsTimeout      = 15 * time.Second
)

func (a Ask) usesSTS() bool {
	if a.Grant.Target.Warehouse.Storage.Vending == nil {
		return false
	}
	_, onS3 := a.folder()
	return onS3 && !readsAsPattern(a.Grant.Table.Location)
}

// session returns the caller's STS credentials for the table.
func (b *Broker) session(ctx context.Context, ask Ask) (*model.StorageAccess, error) {
	return b.reuse(ctx, ask.personalKey("sts", ask.Grant.Caller.Subject), func(ctx context.Context) (*model.StorageAccess, error) {
		warehouse := ask.Grant.Target.Warehouse
		expires := ask.expiry(warehouse.Storage.Vending.Lifetime)
		issued, err := assumeRole(ctx, ask, max(time.Until(expires).Round(time.Second), shortestSession))
		if err != nil {
			return nil, stsFailure(warehouse, err)
		}
		if issued.Expiration != nil && issued.Expiration.Before(expires) {
			expires = *issued.Expiration
		}
		properties := ask.whereabouts(nil)
		properties[s3AccessKeyID] = aws.ToString(issued.AccessKeyId)
		properties[s3SecretKey] = aws.ToString(issued.SecretAccessKey)
		properties[s3SessionToken] = aws.ToString(issued.SessionToken)
		properties[s3Expiry] = strconv.FormatInt(expires.UnixMilli(), 10)
		properties[s3RefreshURL] = ask.refreshURL()
		return &model.StorageAccess{
			Config:      properties,
			Credentials: []model.StorageCredential{{Prefix: ask.prefix(), Config: properties}},
			Expires:     expires,
			Scope:       ask.scope("sts"),
		}, nil
	})
}

func assumeRole(ctx context.Context, ask Ask, duration time.Duration) (*types.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, stsTimeout)
	defer cancel()
	warehouse := ask.Grant.Target.Warehouse
	vending, properties := warehouse.Storage.Vending, warehouse.Storage.Properties.Reveal()
	if !hasOwnKeys(warehouse) {
		properties["s3.credentials"] = "default-chain"
	}
	settings, err := storage.S3Config(ctx, properties)
	if err != nil {
		return nil, err
	}
	// Stores such as MinIO serve STS at their S3 address. AWS does not.
	if vending.STSURI != "" {
		settings.BaseEndpoint = &vending.STSURI
	} else if strings.Contains(aws.ToString(settings.BaseEndpoint), ".amazonaws.com") {
		settings.BaseEndpoint = nil
	}
	table, _ := ask.folder()
	input := &sts.AssumeRoleInput{
		RoleArn:         &vending.RoleARN,
		RoleSessionName: new(sessionName(ask.Grant.Caller.Subject)),
		Policy:          new(sessionPolicy(vending, table, ask.Write)),
		DurationSeconds: new(int32(duration / time.Second)),
	}
	if vending.ExternalID != "" {
		input.ExternalId = &vending.ExternalID
	}
	output, err := sts.NewFromConfig(settings).AssumeRole(ctx, input)
	if err != nil {
		return nil, err
	}
	if c := output.Credentials; c == nil || aws.ToString(c.AccessKeyId) == "" || aws.ToString(c.SecretAccessKey) == "" {
		return nil, errors.New("the reply holds no credentials")
	}
	return output.Credentials, nil
}

var errorCode = regexp.MustCompile(`^[A-Za-z.]{1,64}$`)

// stsFailure is never a 401 or 403, which would blame the caller. Of a refusal it keeps
// only the code, since STS quotes the signed request, session token and all, in some messages.
func stsFailure(warehouse *config.Warehouse, err error) error {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		code := cmp.Or(errorCode.FindString(refusal.ErrorCode()), "an error")
		return model.BadGateway("STS answered %s when the gateway assumed the storage.vending role of the warehouse %s", code, warehouse.Name)
	}
	return model.Unavailable("the gateway cannot get credentials from STS for the warehouse %s", warehouse.Name).Because(err)
}

var notInSessionName = regexp.MustCompile(`[^\w+=,.@-]`)

// sessionName is how the store's own log names the caller. A name that STS cannot hold
// as it is ends in a hash, so that two callers never share one.
func sessionName(subject string) string {
	name := "bergway_" + strings.Replace(subject, ":", "_", 1)
	if len(name) <= maxSessionName && !notInSessionName.MatchString(name) {
		return name
	}
	sum := sha256.Sum256([]byte(subject))
	suffix := "-" + hex.EncodeToString(sum[:6])
	name = notInSessionName.ReplaceAllString(name, "_")
	return name[:min(len(name), maxSessionName-len(suffix))] + suffix
}

// sessionPolicy narrows the role to one table. The folder must not read as a pattern.
func sessionPolicy(vending *config.Vending, table folder, write bool) string {
	type condition map[string]map[string][]string
	type statement struct {
		Effect           string
		Action, Resource []string
		Condition        condition `json:",omitempty"`
	}
	partition := "aws"
	if parts := strings.Split(vending.RoleARN, ":"); len(parts) > 1 && strings.HasPrefix(parts[1], "aws") {
		partition = parts[1]
	}
	bucket := fmt.Sprintf("arn:%s:s3:::%s", partition, table.bucket)
	onObjects, onKeys := []string{"s3:GetObject"}, []string{"kms:Decrypt"}
	if write {
		onObjects = append(onObjects, "s3:PutObject", "s3:PutObjectTagging", "s3:DeleteObject",
			"s3:AbortMultipartUpload", "s3:ListMultipartUploadParts")
		onKeys = append(onKeys, "kms:GenerateDataKey")
	}
	statements := []statement{
		{"Allow", onObjects, []string{bucket + "/" + table.prefix + "*"}, nil},
		{"Allow", []string{"s3:ListBucket"}, []string{bucket}, condition{"StringLike": {"s3:prefix": {table.prefix + "*"}}}},
		{"Allow", []string{"s3:GetBucketLocation"}, []string{bucket}, nil},
	}
	if len(vending.KMSKeys) > 0 {
		statements = append(statements, statement{"Allow", onKeys, vending.KMSKeys, condition{"StringLike": {"kms:ViaService": {"s3.*"}}}})
	}
	return string(rawjson.Of(struct {
		Version   string
		Statement []statement
	}{"2012-10-17", statements}))
}
