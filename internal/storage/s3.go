package storage

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// partSize is the memory that one upload takes. S3 allows 10,000 parts.
const partSize = 8 << 20

type s3Store struct {
	client     *s3.Client
	encryption types.ServerSideEncryption
	kmsKey     *string
}

func newS3Store(ctx context.Context, properties map[string]string) (*s3Store, error) {
	config, err := S3Config(ctx, properties)
	if err != nil {
		return nil, err
	}
	s := &s3Store{client: s3.NewFromConfig(config, func(o *s3.Options) {
		o.UsePathStyle = S3PathStyle(properties)
		o.DisableLogOutputChecksumValidationSkipped = true
	})}
	switch strings.ToLower(properties["s3.sse.type"]) {
	case "", "none":
		return s, nil
	case "s3":
		s.encryption = types.ServerSideEncryptionAes256
		return s, nil
	case "kms":
		s.encryption = types.ServerSideEncryptionAwsKms
	case "dsse-kms":
		s.encryption = types.ServerSideEncryptionAwsKmsDsse
	default:
		return nil, errors.New("s3.sse.type must be none, s3, kms or dsse-kms")
	}
	if key := properties["s3.sse.key"]; key != "" {
		s.kmsKey = &key
	}
	return s, nil
}

func s3Error(err error) error {
	if reply, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return statusError(reply.HTTPStatusCode(), err)
	}
	return err
}

func (s *s3Store) head(ctx context.Context, p place) (*s3.HeadObjectOutput, error) {
	head, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &p.bucket, Key: &p.path})
	return head, s3Error(err)
}

func (s *s3Store) stat(ctx context.Context, p place) (Entry, error) {
	head, err := s.head(ctx, p)
	if err != nil {
		return Entry{}, err
	}
	return Entry{Location: p.String(), Size: aws.ToInt64(head.ContentLength), Modified: aws.ToTime(head.LastModified)}, nil
}

func (s *s3Store) open(ctx context.Context, p place) (File, error) {
	head, err := s.head(ctx, p)
	if err != nil {
		return nil, err
	}
	return &object{size: aws.ToInt64(head.ContentLength), fetch: func(byteRange string) (io.ReadCloser, string, error) {
		reply, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &p.bucket, Key: &p.path, Range: &byteRange, IfMatch: head.ETag})
		if err != nil {
			return nil, "", s3Error(err)
		}
		return reply.Body, aws.ToString(reply.ContentRange), nil
	}}, nil
}

func (s *s3Store) read(ctx context.Context, p place) (io.ReadCloser, error) {
	reply, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &p.bucket, Key: &p.path})
	if err != nil {
		return nil, s3Error(err)
	}
	return reply.Body, nil
}

func (s *s3Store) list(ctx context.Context, folder place, yield func(Entry) bool) error {
	pages := s3.NewListObjectsV2Paginator(s.client, &s3.ListObjectsV2Input{Bucket: &folder.bucket, Prefix: aws.String(folder.prefix())})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return s3Error(err)
		}
		for _, item := range page.Contents {
			key := aws.ToString(item.Key)
			if strings.HasSuffix(key, "/") { // a marker for a folder
				continue
			}
			if !yield(Entry{Location: folder.at(key).String(), Size: aws.ToInt64(item.Size), Modified: aws.ToTime(item.LastModified)}) {
				return nil
			}
		}
	}
	return nil
}

func (s *s3Store) remove(ctx context.Context, p place) error {
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &p.bucket, Key: &p.path})
	return s3Error(err)
}

func readPart(part *bytes.Buffer, content io.Reader) error {
	part.Reset()
	_, err := part.ReadFrom(io.LimitReader(content, partSize))
	return err
}

func (s *s3Store) write(ctx context.Context, p place, content io.Reader) error {
	var part bytes.Buffer
	if err := readPart(&part, content); err != nil {
		return err
	}
	if part.Len() < partSize {
		_, err := s.client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &p.bucket, Key: &p.path, Body: bytes.NewReader(part.Bytes()),
			ServerSideEncryption: s.encryption, SSEKMSKeyId: s.kmsKey,
		})
		return s3Error(err)
	}
	upload, err := s.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
		Bucket: &p.bucket, Key: &p.path, ServerSideEncryption: s.encryption, SSEKMSKeyId: s.kmsKey,
	})
	if err != nil {
		return s3Error(err)
	}
	if err = s.uploadParts(ctx, p, upload.UploadId, &part, content); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_, _ = s.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &p.bucket, Key: &p.path, UploadId: upload.UploadId})
	}
	return s3Error(err)
}

// uploadParts sends part and then the rest of content, and completes the upload.
func (s *s3Store) uploadParts(ctx context.Context, p place, uploadID *string, part *bytes.Buffer, content io.Reader) error {
	var parts []types.CompletedPart
	for number := int32(1); part.Len() > 0; number++ {
		sent, err := s.client.UploadPart(ctx, &s3.UploadPartInput{
			Bucket: &p.bucket, Key: &p.path, UploadId: uploadID, PartNumber: &number, Body: bytes.NewReader(part.Bytes()),
		})
		if err != nil {
			return err
		}
		parts = append(parts, types.CompletedPart{ETag: sent.ETag, PartNumber: aws.Int32(number)})
		if err := readPart(part, content); err != nil {
			return err
		}
	}
	_, err := s.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: &p.bucket, Key: &p.path, UploadId: uploadID, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return err
}
