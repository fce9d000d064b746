package login

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/bergway/bergway/config"
)

// sigV4 signs with the configured region and the caller's service. Neither is guessed from the
// host, which may be a VPC endpoint or a proxy.
type sigV4 struct {
	region string
	signer *v4.Signer
	keys   lease[aws.Credentials]
}

func newSigV4(cfg config.Login, opts Options) *sigV4 {
	return &sigV4{region: cfg.Region, signer: v4.NewSigner(), keys: lease[aws.Credentials]{
		timeout: opts.Timeout,
		obtain: func(ctx context.Context) (aws.Credentials, time.Time, error) {
			keys, err := awsKeys(ctx, cfg)
			if !keys.CanExpire {
				return keys, time.Time{}, err
			}
			return keys, keys.Expires, err
		},
	}}
}

// awsKeys walks the credential chain afresh, so that it sees a rotated file.
func awsKeys(ctx context.Context, cfg config.Login) (aws.Credentials, error) {
	options := []func(*awsconfig.LoadOptions) error{awsconfig.WithRegion(cfg.Region)}
	if cfg.AccessKeyID != "" {
		static := credentials.NewStaticCredentialsProvider(cfg.AccessKeyID, cfg.SecretAccessKey.Reveal(), "")
		options = append(options, awsconfig.WithCredentialsProvider(static))
	}
	chain, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return aws.Credentials{}, err
	}
	if cfg.RoleARN == "" {
		return chain.Credentials.Retrieve(ctx)
	}
	client := sts.NewFromConfig(chain, func(o *sts.Options) {
		if cfg.STSURI != "" {
			o.BaseEndpoint = aws.String(cfg.STSURI)
		}
	})
	return stscreds.NewAssumeRoleProvider(client, cfg.RoleARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName, o.Duration = "bergway", time.Hour
		if cfg.ExternalID != "" {
			o.ExternalID = aws.String(cfg.ExternalID)
		}
	}).Retrieve(ctx)
}

func (s *sigV4) Sign(ctx context.Context, req *http.Request, body []byte, service string) error {
	keys, err := s.keys.get(ctx)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(body)
	hash := hex.EncodeToString(sum[:])
	req.Header.Set("X-Amz-Content-Sha256", hash)
	return s.signer.SignHTTP(ctx, keys, req, hash, service, s.region, time.Now())
}

func (s *sigV4) Refused(req *http.Request) bool {
	s.keys.drop(func(keys aws.Credentials) bool {
		return strings.Contains(req.Header.Get("Authorization"), "Credential="+keys.AccessKeyID+"/")
	})
	return true
}
