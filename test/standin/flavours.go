package standin

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A Flavour is a vendor's catalog.
type Flavour string

// The flavours. Plain follows the protocol, serves all of it but signing, and needs no login.
const (
	Plain      Flavour = "plain"
	Unity      Flavour = "unity"
	UnityOSS   Flavour = "unity-oss"
	Glue       Flavour = "glue"
	S3Tables   Flavour = "s3tables"
	Polaris    Flavour = "polaris"
	Horizon    Flavour = "horizon"
	Gravitino  Flavour = "gravitino"
	Lakekeeper Flavour = "lakekeeper"
	Nessie     Flavour = "nessie"
	BigLake    Flavour = "biglake"
	OneLake    Flavour = "onelake"
	SeaweedFS  Flavour = "seaweedfs"
)

// Flavours returns every flavour.
func Flavours() []Flavour {
	return []Flavour{Plain, Unity, UnityOSS, Glue, S3Tables, Polaris, Horizon, Gravitino, Lakekeeper, Nessie, BigLake, OneLake, SeaweedFS}
}

// quirks are all that sets one flavour apart.
type quirks struct {
	// upstreamType is the gateway's `type`, and catalog the name of the first catalog.
	upstreamType, catalog string
	// base is the path of the Iceberg API. routesBase is where all but config is served, if elsewhere.
	base, routesBase string
	prefix           func(catalog string) string
	// config fills in the defaults and overrides of the config reply.
	config                 func(c *Catalog, defaults, overrides map[string]string)
	separator, idempotency string
	// declares is nil if the config reply has no endpoints.
	declares, serves []string

	login, tokenPath, scope, service string
	// headers must be on every request.
	headers map[string]string
	// expired answers a token that is no longer good.
	expired Interceptor

	// fold is how names are matched. If storesFolded, they are also listed that way.
	fold         func(string) string
	storesFolded bool
	forcedPage   int
	// nullToken ends a list with a null token, rather than none.
	nullToken, ignoresParent, ignoresPaging bool
	etag                                    func(metadataLocation, snapshots string) string
	// vends says whether a load with this delegation header gets credentials.
	vends func(delegation string) bool
	// mustVend is set if a call that asks for credentials fails, after it is applied, when there are none.
	mustVend bool
	// purgesByDefault is set if a drop without purgeRequested purges.
	purgesByDefault, recreates bool

	// refuse turns away a request before it is applied, or returns nil.
	refuse func(*Request) *problem
	// edit changes the body of a successful reply.
	edit                   func(r *Request, reply object)
	errorBody              func(*problem) any
	unknownRoute, throttle Interceptor
}

func hexHash(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "|"))))
}

func allBut(operations ...string) []string {
	var rest []string
	for _, route := range routes() {
		if !slices.Contains(operations, route.operation) {
			rest = append(rest, route.operation)
		}
	}
	return rest
}

const (
	namespaceOperations = "listNamespaces createNamespace loadNamespaceMetadata namespaceExists dropNamespace "
	tableOperations     = "listTables createTable loadTable tableExists updateTable dropTable "
	viewOperations      = "listViews createView loadView viewExists replaceView dropView renameView "
	basicOperations     = namespaceOperations + tableOperations
)

func quirksOf(flavour Flavour) quirks {
	q := quirks{
		upstreamType: "rest", catalog: "main", login: "none", tokenPath: "/v1/oauth/tokens", scope: "catalog", service: "execute-api",
		prefix:    url.PathEscape,
		config:    func(c *Catalog, _, overrides map[string]string) { overrides["prefix"] = c.Prefix },
		fold:      func(name string) string { return name },
		etag:      func(location, snapshots string) string { return `"` + hexHash(location, snapshots)[:16] + `"` },
		vends:     func(delegation string) bool { return strings.Contains(delegation, "vended-credentials") },
		refuse:    func(*Request) *problem { return nil },
		edit:      func(*Request, object) {},
		errorBody: icebergError,
		expired:   Answer(http.StatusUnauthorized, `{"error":{"message":"Not authorized","type":"NotAuthorizedException","code":401}}`),
		throttle:  Answer(http.StatusTooManyRequests, ""),
		unknownRoute: Answer(http.StatusNotFound,
			`{"error":{"message":"Unable to find matching target resource method","type":"NotFoundException","code":404}}`),
	}
	switch flavour {
	case Plain:
		q.declares = allBut()
	case Unity:
		databricks(&q)
	case UnityOSS:
		unityOSS(&q)
	case Glue:
		glue(&q)
	case S3Tables:
		s3Tables(&q)
	case Polaris:
		polaris(&q)
	case Horizon:
		horizon(&q)
	case Gravitino:
		gravitino(&q)
	case Lakekeeper:
		lakekeeper(&q)
	case Nessie:
		nessie(&q)
	case BigLake:
		bigLake(&q)
	case OneLake:
		oneLake(&q)
	case SeaweedFS:
		seaweedFS(&q)
	default:
		panic("standin: there is no flavour " + flavour)
	}
	if q.serves == nil {
		q.serves = q.declares
	}
	return q
}
