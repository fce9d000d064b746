package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

const (
	// s3Credentials says how to sign in when the properties hold no keys.
	s3Credentials = "s3.credentials"
	// defaultChain asks for the credentials of the environment that the gateway runs in.
	defaultChain = "default-chain"
	// anonymous asks for no credentials at all.
	anonymous = "anonymous"
)

// ambientAWS is loaded once, so that the credentials which it finds are cached and renewed.
var ambientAWS = onceSucceeded(func() (aws.Config, error) {
	return awsconfig.LoadDefaultConfig(context.Background())
})

// s3Keys takes all three parts from one family, so that two sets are never mixed.
func s3Keys(properties map[string]string) (id, secret, token string) {
	family := "s3."
	if properties["s3.access-key-id"] == "" {
		family = "client."
	}
	return properties[family+"access-key-id"], properties[family+"secret-access-key"], properties[family+"session-token"]
}

func hasS3Keys(properties map[string]string) bool {
	id, secret, _ := s3Keys(properties)
	return id != "" && secret != ""
}

// S3Config reads keys, region and endpoint from FileIO properties. Keys win over
// s3.credentials, which may be default-chain or anonymous. With neither, the error
// matches ErrNoCredentials. BaseEndpoint is s3.endpoint, or nil.
func S3Config(_ context.Context, properties map[string]string) (aws.Config, error) {
	config := aws.Config{
		HTTPClient: httpClient(),
		Region:     cmp.Or(properties["s3.region"], properties["client.region"]),
		// Many S3-compatible stores lack the checksums that the SDK would otherwise add.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	}
	if text := properties["s3.endpoint"]; text != "" {
		endpoint, err := parseEndpoint("s3.endpoint", text)
		if err != nil {
			return aws.Config{}, err
		}
		config.BaseEndpoint = &endpoint
	}
	switch mode := properties[s3Credentials]; {
	case mode != "" && mode != defaultChain && mode != anonymous:
		return aws.Config{}, errors.New("s3.credentials must be default-chain or anonymous")
	case hasS3Keys(properties):
		config.Credentials = credentials.NewStaticCredentialsProvider(s3Keys(properties))
	case mode == anonymous:
		config.Credentials = aws.AnonymousCredentials{}
	case mode == defaultChain:
		ambient, err := ambientAWS()
		if err != nil {
			return aws.Config{}, fmt.Errorf("load the AWS settings of the environment: %w", err)
		}
		config.Credentials, config.Region = ambient.Credentials, cmp.Or(config.Region, ambient.Region)
	default:
		return aws.Config{}, fmt.Errorf(
			"%w: set s3.access-key-id and s3.secret-access-key, or s3.credentials: default-chain", ErrNoCredentials)
	}
	config.Region = cmp.Or(config.Region, "us-east-1")
	return config, nil
}

// S3PathStyle reports whether the bucket goes in the path of a request, not in its host.
// Unless a property says otherwise, it does so at every endpoint but AWS's own.
func S3PathStyle(properties map[string]string) bool {
	if style := properties["s3.path-style-access"]; style != "" {
		return strings.EqualFold(style, "true")
	}
	return properties["s3.endpoint"] != "" && !strings.EqualFold(properties["s3.force-virtual-addressing"], "true")
}

func parseEndpoint(key, text string) (string, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return "", fmt.Errorf("%s must be an http:// or https:// address, with no password or query", key)
	}
	return strings.TrimRight(text, "/"), nil
}
