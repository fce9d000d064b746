package access

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/storage"
)

const (
	// Clients refresh five minutes early, so a credential with less left than this is of no use to them.
	vendedMargin = 10 * time.Minute
	// undatedReuse is how long credentials that state no expiry, or the lack of any, are remembered.
	undatedReuse = time.Minute
)

type vendedAccess struct {
	access *model.StorageAccess
	until  time.Time
}

func vendedKey(o *Object, asReader bool) string {
	return digest(o.Target.scope, strconv.FormatBool(asReader), o.Table.UUID, o.Table.Location, pathOf(o.Resource))
}

// UpstreamAccess returns what the upstream vends for a table, to the gateway's identity
// or to read_auth. It is unfiltered, so it may hold the upstream's tokens and addresses.
// It stays in this process's memory until near its expiry, and must not be changed.
func (s *Service) UpstreamAccess(ctx context.Context, o *Object, asReader bool) (*model.StorageAccess, error) {
	key := vendedKey(o, asReader)
	if kept, ok := s.vended.Get(key); ok && time.Now().Before(kept.until) {
		return kept.access, nil
	}
	fetched, err, _ := s.vending.Do(key, func() (any, error) {
		reply, err := o.Target.Catalog.Do(context.WithoutCancel(ctx), &model.Call{
			Op: model.LoadTable, Namespace: o.Resource.Namespace, Name: o.Resource.Name, Vend: true, AsReader: asReader,
		})
		if asReader && model.StatusOf(err) == http.StatusNotFound {
			return nil, s.unseenByReader(context.WithoutCancel(ctx), o)
		} else if err != nil {
			return nil, err
		}
		result, err := ReadResult(model.KindTable, reply.Body)
		if err != nil {
			return nil, unreadable(o.Target, err)
		}
		if result.Table.UUID != o.Table.UUID || result.Table.Location != o.Table.Location {
			// These credentials are for a table that the policy has not seen.
			s.Invalidate(ctx, o.Target, ChangesContent, o.Resource)
			return nil, model.Unavailable("%s was replaced or moved while it was being loaded; try again", o.Resource)
		}
		access, err := ReadStorageAccess(reply.Body, result.Table)
		if err != nil {
			return nil, unreadable(o.Target, err)
		}
		until := access.Expires.Add(-min(vendedMargin, time.Until(access.Expires)/2))
		if access.Expires.IsZero() {
			until = time.Now().Add(undatedReuse)
		}
		s.vended.Add(key, vendedAccess{access: access, until: until})
		return access, nil
	})
	if err != nil {
		return nil, err
	}
	return fetched.(*model.StorageAccess), nil
}

// unseenByReader explains a 404 to read_auth. Some catalogs answer so for a table that an
// identity may not see, and an engine must not take that table for gone.
func (s *Service) unseenByReader(ctx context.Context, o *Object) error {
	if _, err := s.fetch(ctx, o.Target, model.KindTable, o.Resource, true); err != nil {
		return err
	}
	return model.BadGateway("upstream %q does not show %s to its read_auth identity", o.Target.Upstream.Name, o.Resource)
}

// ReadStorageAccess picks the credentials out of an upstream's reply about table.
func ReadStorageAccess(body []byte, table *model.Table) (*model.StorageAccess, error) {
	access := &model.StorageAccess{}
	if err := json.Unmarshal(body, access); err != nil {
		return nil, err
	}
	// Glue copies table properties into config, where a writer could plant an endpoint.
	maps.DeleteFunc(access.Config, func(key, value string) bool {
		property, planted := table.Properties[key]
		return planted && property == value
	})
	configs := []map[string]string{access.Config}
	for _, credential := range access.Credentials {
		configs = append(configs, credential.Config)
	}
	for _, config := range configs {
		for key, value := range config {
			if !strings.Contains(strings.ReplaceAll(key, "_", "-"), "expires-at") && key != "expiration-time" {
				continue
			}
			if ms, err := strconv.ParseInt(value, 10, 64); err == nil && (access.Expires.IsZero() || ms < access.Expires.UnixMilli()) {
				access.Expires = time.UnixMilli(ms)
			}
		}
	}
	return access, nil
}

var unityManagedLocation = regexp.MustCompile(`^(.+/tables/[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/_iceberg/?$`)

// Folder returns the folder that holds a table's files. That is its location, except that
// Databricks names the subfolder _iceberg as the location, and keeps the data beside it.
func (o *Object) Folder() string {
	if u := o.Target.Upstream; u.Type == "unity" || u.Dialect == "databricks" {
		if match := unityManagedLocation.FindStringSubmatch(o.Table.Location); match != nil {
			return match[1]
		}
	}
	return o.Table.Location
}

// Files returns the gateway's own way to a table's files, confined to the table's folder
// and to a prefix that the upstream vends around it. Table properties play no part.
func (s *Service) Files(ctx context.Context, o *Object) (*storage.Files, error) {
	return s.files(ctx, o, o.Target.Upstream.ReadAuth != nil)
}

// WritableFiles is Files for a table that the gateway itself writes.
func (s *Service) WritableFiles(ctx context.Context, o *Object) (*storage.Files, error) {
	return s.files(ctx, o, false)
}

func (s *Service) files(ctx context.Context, o *Object, asReader bool) (*storage.Files, error) {
	location := o.Folder()
	if files, err := s.ownFiles(ctx, o.Target, location); files != nil || err != nil {
		return files, err
	}
	if _, onDisk := storage.LocalPath(location); onDisk || o.Target.IsLocal() {
		return nil, model.Unsupported("the gateway may not read the files of %s: they lie outside the warehouse's storage", o.Resource)
	}
	access, err := s.UpstreamAccess(ctx, o, asReader)
	if err != nil {
		return nil, err
	}
	options := storage.Options{Properties: map[string]string{}, Roots: []string{location}}
	maps.Copy(options.Properties, access.Config)
	var best model.StorageCredential
	for _, credential := range access.Credentials {
		if strings.HasPrefix(location+"/", credential.Prefix) && len(credential.Prefix) > len(best.Prefix) || len(access.Credentials) == 1 {
			best = credential
		}
	}
	maps.Copy(options.Properties, best.Config)
	if storage.Within(location, best.Prefix) && best.Prefix != "" {
		options.Roots = append(options.Roots, best.Prefix)
	}
	// The operator's settings, such as an endpoint, outrank the upstream's.
	maps.Copy(options.Properties, o.Target.Warehouse.Storage.Properties.Reveal())
	if !storage.Reaches(options.Properties, location) {
		return nil, model.Unavailable("the gateway has no credentials for the files of %s: the catalog vends none, "+
			"and the warehouse's storage.properties hold none", o.Resource)
	}
	return storage.Open(ctx, options)
}

// ownFiles opens a folder with what the configuration alone provides. It returns nil if that is not enough.
func (s *Service) ownFiles(ctx context.Context, target *Target, folder string) (*storage.Files, error) {
	options := storage.Options{Properties: target.Warehouse.Storage.Properties.Reveal(), Roots: []string{folder}}
	if _, onDisk := storage.LocalPath(folder); onDisk {
		traits, err := target.Traits(ctx)
		if err != nil {
			return nil, err
		}
		options.Local = slices.ContainsFunc(traits.LocalRoots, func(root string) bool { return storage.Within(folder, root) })
		if !options.Local {
			return nil, nil
		}
		options.LocalRoots = traits.LocalRoots
	} else if !storage.Reaches(options.Properties, folder) {
		return nil, nil
	}
	return storage.Open(ctx, options)
}
