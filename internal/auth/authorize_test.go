package auth

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/model"
)

// BenchmarkAuthenticateAndAuthorize does for a token already seen what a load does before
// it answers: find the caller, decide by names, find the table, and decide on it. In each
// case, the last of 10,000 grants is the one that allows it.
func BenchmarkAuthenticateAndAuthorize(b *testing.B) {
	for name, other := range map[string]string{
		"other tables":   "{to: group:engineers, resource: wh.db.t%d, allow: read}",
		"other patterns": `{to: group:engineers, resource: "wh.db.t%d_*", allow: read}`,
		"other callers":  "{to: user:u%d, resource: wh.db.t, allow: read}",
	} {
		b.Run(name, func(b *testing.B) {
			var grants strings.Builder
			for i := range 9999 {
				fmt.Fprintf(&grants, "    - "+other+"\n", i)
			}
			cfg, service := serviceWithTable(b, grants.String()+"    - {to: group:engineers, resource: wh.db.t, allow: read}\n")
			g := open(b, cfg.Auth)
			r := request(g.logIn("etl").bearer())
			table := model.Resource{Warehouse: "wh", Namespace: []string{"db"}, Name: "t"}
			b.ReportAllocs()
			for b.Loop() {
				caller, err := g.Authenticate(r)
				if err == nil {
					_, err = service.Authorize(b.Context(), caller, model.Read, model.KindTable, table)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func serviceWithTable(b *testing.B, grants string) (*config.Config, *access.Service) {
	check := func(_ any, err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	path := filepath.Join(b.TempDir(), "bergway.yaml")
	check(nil, os.WriteFile(path, []byte(`version: 1
upstreams: {u: {type: local}}
warehouses: {wh: {upstream: u}}
cache: {ttl: 1h}
auth: {clients: [{id: etl, secret: etl-secret, groups: engineers}]}
policy:
  grants:
`+grants), 0o600))
	cfg, err := config.Load(path)
	check(cfg, err)
	service, err := access.New(cfg, access.Options{})
	check(service, err)
	b.Cleanup(service.Close)
	target, err := service.Target(model.Resource{Warehouse: "wh"})
	check(target, err)
	check(target.Catalog.Do(b.Context(), &model.Call{Op: model.CreateNamespace, Body: []byte(`{"namespace":["db"]}`)}))
	check(target.Catalog.Do(b.Context(), &model.Call{Op: model.CreateTable, Namespace: []string{"db"}, Body: []byte(
		`{"name":"t","schema":{"type":"struct","fields":[{"id":1,"name":"id","type":"long","required":false}]}}`)}))
	return cfg, service
}
