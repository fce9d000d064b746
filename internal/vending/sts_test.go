package vending

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
)

func TestSessionNames(t *testing.T) {
	if got := sessionName("user:a.b@example.org"); got != "bergway_user_a.b@example.org" {
		t.Errorf("got %s", got)
	}
	valid, seen := regexp.MustCompile(`^[\w+=,.@-]{2,64}$`), map[string]bool{}
	long := "user:" + strings.Repeat("a", 80)
	for _, subject := range []string{"client:a_b", "user:a_b", "user:a b", "user:a|b", "user:a:b", "user:é", long + "1", long + "2"} {
		name := sessionName(subject)
		if !valid.MatchString(name) || seen[name] {
			t.Errorf("%s became %s", subject, name)
		}
		seen[name] = true
	}
}

func TestSessionPolicyOfAReader(t *testing.T) {
	vending := &config.Vending{RoleARN: "arn:aws-cn:iam::1:role/r", KMSKeys: []string{"arn:key"}}
	want := `{"Version":"2012-10-17","Statement":[` +
		`{"Effect":"Allow","Action":["s3:GetObject"],"Resource":["arn:aws-cn:s3:::lake/a\"b/*"]},` +
		`{"Effect":"Allow","Action":["s3:ListBucket"],"Resource":["arn:aws-cn:s3:::lake"],"Condition":{"StringLike":{"s3:prefix":["a\"b/*"]}}},` +
		`{"Effect":"Allow","Action":["s3:GetBucketLocation"],"Resource":["arn:aws-cn:s3:::lake"]},` +
		`{"Effect":"Allow","Action":["kms:Decrypt"],"Resource":["arn:key"],"Condition":{"StringLike":{"kms:ViaService":["s3.*"]}}}]}`
	if got := sessionPolicy(vending, folder{"lake", `a"b/`}, false); got != want {
		t.Errorf("got %s", got)
	}
}

func TestCredentialsAreReusedUntilNearExpiry(t *testing.T) {
	for lifetime, reused := range map[time.Duration]time.Duration{time.Hour: 50 * time.Minute, time.Minute: 30 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			broker := New(Options{Keys: keys.NewRing("k")})
			get := func() *model.StorageAccess {
				vended, _ := broker.reuse(t.Context(), "key", func(context.Context) (*model.StorageAccess, error) {
					return &model.StorageAccess{Expires: time.Now().Add(lifetime)}, nil
				})
				return vended
			}
			first := get()
			time.Sleep(reused - time.Second)
			if get() != first {
				t.Errorf("credentials for %v were not reused", lifetime)
			}
			time.Sleep(time.Second)
			if get() == first {
				t.Errorf("credentials for %v were reused after %v", lifetime, reused)
			}
		})
	}
}
