package labels

import (
	"context"
	"errors"
	"net/http"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/upstream"
)

// A Finding says how one label source fared on one object.
type Finding struct {
	Source string
	// Labels counts what the source gave the object and its columns.
	Labels int
	// Err is nil if the source works. It is for an operator, and may name an address.
	Err error
	// Advice is what to grant or change, if anything.
	Advice string
}

// Probe tries each label source of an object's upstream, without the cache.
func (c *Classifier) Probe(ctx context.Context, o Object) []Finding {
	var tags *Tags
	var err error
	api := c.sources[o.Upstream]
	if api != nil {
		tags = &Tags{source: api.Type}
		tags.list, err = api.read(ctx, o)
	}
	counts := map[string]int{}
	count := func(marks model.Marks) {
		for _, label := range marks.Labels {
			counts[label.Source]++
		}
	}
	classified := c.Classify(o, tags)
	count(classified.Table)
	for _, marks := range classified.Fields {
		count(marks)
	}

	var findings []Finding
	for _, source := range c.sourcesOf(o) {
		finding := Finding{Source: source.Type, Labels: counts[source.Type]}
		if source.IsTagAPI() {
			finding.Err, finding.Advice = err, api.advice(err, finding.Labels)
		}
		findings = append(findings, finding)
	}
	return findings
}

func (s *tagSource) advice(err error, labels int) string {
	r, refused := errors.AsType[*refusal](err)
	switch {
	case s.api == nil, err == nil && labels > 0:
		return ""
	case err == nil:
		return "if this table has tags, they are hidden from the login, which needs " + s.api.needs()
	case errors.Is(err, context.DeadlineExceeded):
		return "the source did not answer within the upstream's timeout; raise that, or check the address"
	case errors.Is(err, upstream.ErrLogin), refused && r.status == http.StatusUnauthorized:
		return "the gateway could not log in to the source; check its auth"
	case refused && (r.status == http.StatusTooManyRequests || r.code == "ThrottlingException"):
		return "the source is throttling; raise its ttl, or lower its concurrency"
	case refused && r.status >= http.StatusInternalServerError:
		return "the source itself is failing; try again later"
	}
	return "check the source's address, and that the login has " + s.api.needs()
}
