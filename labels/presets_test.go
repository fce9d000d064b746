package labels_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"
)

const allPresets = "labels: {presets: [databricks@1, snowflake@1, aws@1, google@1]}"

func TestPresetsShareOneVocabulary(t *testing.T) {
	c := offline(t, allPresets)
	const snowflake = "SNOWFLAKE.CORE.SEMANTIC_CATEGORY="
	for want, spellings := range map[string][]string{
		"pii.ssn":                 {"class.us_ssn", "pii=USA_SSN", "usa_ssn", "infoType=US_SOCIAL_SECURITY_NUMBER", snowflake + "US_SSN"},
		"pii.national_id pii.ssn": {snowflake + "NATIONAL_IDENTIFIER"},
		"pii.email":               {"class.email_address", "pii=email", "EMAIL_ADDRESS", snowflake + "EMAIL"},
		"pii.card":                {"class.credit_card", "entity=credit_card", "dlp=CREDIT_CARD_NUMBER", snowflake + "PAYMENT_CARD"},
		"pii.sensitive":           {"class.ethnicity", snowflake + "ETHNICITY"},
		"pii.other":               {"class.invented_later", "info_type=INVENTED_LATER", snowflake + "INVENTED_LATER"},
		"":                        {"team=email", "location=eu", "class"},
	} {
		for _, label := range spellings {
			if got := classesOf(c.Classify(object(t, schema(0, "1:a:["+label+"]")), nil))[1]; got != want {
				t.Errorf("%s is classified %q, want %q", label, got, want)
			}
		}
	}
}

// Users' masks depend on what a preset says. To change one, publish its next version.
func TestPublishedPresetsNeverChange(t *testing.T) {
	for name, want := range map[string]string{
		"databricks@1": "d1e3ae44fadbc636",
		"snowflake@1":  "993eda024042c2f0",
		"aws@1":        "f7fac6cf902dee77",
		"google@1":     "cf8d415a7d96072b",
	} {
		digest := sha256.New()
		for _, r := range load(t, "labels: {presets: "+name+"}").Labels.Rules {
			_, _ = fmt.Fprintln(digest, r.Label, r.Column, r.ExceptColumns, r.Resource, r.Upstream, r.Fallback, r.Classify)
		}
		if got := fmt.Sprintf("%.8x", digest.Sum(nil)); got != want {
			t.Errorf("%s has the digest %s, not %s", name, got, want)
		}
	}
}

func TestVocabularyIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../docs/labels.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range load(t, allPresets).Labels.Rules {
		if !strings.Contains(string(page), "`"+rule.Classify[0]+"`") {
			t.Errorf("docs/labels.md does not list %s, which %s gives", rule.Classify[0], rule.Preset)
		}
	}
}
