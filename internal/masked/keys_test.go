package masked_test

import (
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/s3api"
	"github.com/bergway/bergway/test/gatewaytest"
)

// everyKind returns one file of each kind that a table has.
func (r *reader) everyKind() []string {
	return []string{r.location, r.list(0), r.manifests(0)[0].FilePath(), r.dataFiles(0)[0].FilePath()}
}

// standing returns the reader with the keys that `masked keys` prints for a client.
func (r reader) standing(client string) *reader {
	cfg := must(config.Load(r.gateway.ConfigPath()))
	ring := must(cfg.Keys())
	caller := must(must(auth.New(cfg, ring, auth.NewThrottle())).Lookup("client:" + client))
	id, secret := s3api.NewKeys(ring).Standing(caller.Ticket, r.gateway.URL)
	r.keys = aws.Credentials{AccessKeyID: id, SecretAccessKey: secret.Reveal()}
	return &r
}

func TestKeysOpenOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.people("t", 1)
	w.people("u", 1)
	g := gatewaytest.Start(t, w.config(usualPolicy))
	ann, annElsewhere, eu := load(t, g, "ann", "t"), load(t, g, "ann", "u"), load(t, g, "eu", "t")
	euFolder := path.Base(path.Dir(path.Dir(eu.location)))
	for _, file := range ann.everyKind() {
		annElsewhere.expect(file, 403, "another table")
		eu.expect(file, 403, "policy does not give you")
		eu.standing("eu").expect(file, 403, "policy does not give you")
		eu.standing("engineer").expect(file, 403, "AccessDenied")
		eu.standing("ann").expect(file, 200, "")
		eu.expect(strings.Replace(file, path.Base(path.Dir(path.Dir(file))), euFolder, 1), 404, "NoSuchKey")
	}
	ann.expect(s.file(0).FilePath(), 403, "not for that bucket")
	ann.expect("s3://bergway-masked/", 403, "lists nothing")
	view := strings.TrimSuffix(ann.location, "metadata/"+path.Base(ann.location))
	for _, private := range stored(storeOf(g), "") {
		if kind := filepath.Base(filepath.Dir(private)); kind != "data" && kind != "metadata" {
			ann.expect(view+kind+"/"+filepath.Base(private), 404, "NoSuchKey")
		}
	}

	records := g.Audit()
	var allowed, refused bool
	for _, r := range records {
		if r.Operation == "getObject" && r.Resource == "wh.db.t" && strings.HasSuffix(r.Object, ".parquet") {
			allowed = allowed || r.Principal == "client:ann" && r.Status == 200 && r.Decision == "allow" && r.Exposed["pii"] == "masked"
			refused = refused || r.Principal == "client:eu" && r.Status == 403 && r.Decision == "deny"
		}
	}
	if !allowed || !refused {
		t.Errorf("the audit has the read: %v, and the refusal: %v", allowed, refused)
	}
}

func TestKeysFollowThePolicy(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.people("t", 1)
	usual := w.config(usualPolicy)
	g := gatewaytest.Start(t, usual)
	vended := load(t, g, "ann", "t")
	standing, all := vended.standing("ann"), vended.everyKind()
	expect := func(status int) {
		t.Helper()
		for _, file := range all {
			vended.expect(file, status, "")
			standing.expect(file, status, "")
		}
	}
	for _, change := range [][2]string{
		{"to: [group:analysts, client:engineer]", "to: [client:engineer]"},
		{"show-last-4", "replace-with-null"},
		{`"ssn*",`, `"ssn*", region,`},
		{"to: [client:eu]", "to: [client:ann]"},
		{"  masks:", "  denies: [{classification: pii}]\n  masks:"},
		{"id: ann,", "id: anne,"},
		{"ann-secret", "a-new-secret"},
	} {
		g.Reload(strings.Replace(usual, change[0], change[1], 1))
		expect(403)
		g.Reload(usual)
		expect(200)
	}
	s.setSchema(`{"id":1,"name":"id","type":"long","required":true}, {"id":3,"name":"ssn","type":"string","required":false}`)
	expect(403) // the old files hold a column that has been dropped
}

func FuzzParseKey(f *testing.F) {
	id := strings.Repeat("0", 32)
	f.Add("d2gfZGIfdA/3-" + id + "/data/" + id + "-" + id + "-9.parquet")
	f.Add("d2gfZGIfdA/3-" + id + "/metadata/snap--1-" + id + ".avro")
	f.Add("d2gfLi4fdA/3-" + id + "/../versions/" + id)
	f.Fuzz(func(t *testing.T, name string) {
		key, err := masked.ParseKey(name)
		if err == nil && (path.Clean(name) != name || strings.Count(name, "/") != 3 || key.Table.Name == "") {
			t.Errorf("accepted %q", name)
		}
	})
}
